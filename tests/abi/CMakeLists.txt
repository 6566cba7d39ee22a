nunacoll_add_test(abi SOURCES test_abi.c LIBRARIES nunacoll)
set_tests_properties(abi PROPERTIES LABELS host)

nunacoll_register_test(abi-symbols bash ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh
                       $<TARGET_FILE:nunacoll> ${PROJECT_SOURCE_DIR}/include/nunacoll.h)
