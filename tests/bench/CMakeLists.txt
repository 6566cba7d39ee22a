add_library(bench-faulty MODULE faulty.c)
set_target_properties(bench-faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bench-faulty PRIVATE ${CMAKE_DL_LIBS})
add_compile_definitions(BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                        MODEL="${CMAKE_CURRENT_SOURCE_DIR}/model.json")

nunacoll_add_test(bench SOURCES test_host.c LIBRARIES nuna_test_command)
target_compile_definitions(test-bench PRIVATE FAULTY_LIBRARY="$<TARGET_FILE:bench-faulty>")
add_dependencies(test-bench nunacoll-bench nunacoll-tool bench-faulty)
