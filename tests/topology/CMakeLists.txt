add_library(nuna_test_topology STATIC support.c)
target_link_libraries(nuna_test_topology PUBLIC nuna_topology nuna_test_harness)
target_compile_definitions(nuna_test_topology PUBLIC DATA="${CMAKE_CURRENT_SOURCE_DIR}/data/")

foreach(name machine format import readers survey cache)
  nunacoll_add_test(topology-${name} SOURCES test_${name}.c
                    LIBRARIES nuna_test_topology nuna_importers)
  set_tests_properties(topology-${name} PROPERTIES LABELS host)
endforeach()

nunacoll_register_test(topology-tool bash ${CMAKE_CURRENT_SOURCE_DIR}/tool.sh
                       $<TARGET_FILE:nunacoll-tool> ${CMAKE_CURRENT_SOURCE_DIR}/data)
