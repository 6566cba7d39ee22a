add_library(nuna_test_crew STATIC crew.c)
target_link_libraries(nuna_test_crew PUBLIC nuna_test_rig nuna_comm)

foreach(part arguments awareness bootstrap explain failures groups init leaks)
  nunacoll_add_test(comm-${part} UNREGISTERED SOURCES test_${part}.c LIBRARIES nuna_test_crew)
  nunacoll_register_test(comm-${part} env NUNACOLL_BACKEND=host $<TARGET_FILE:test-comm-${part}>)
  set_tests_properties(comm-${part} PROPERTIES LABELS host)
endforeach()

target_link_options(test-comm-awareness PRIVATE -Wl,--wrap=nuna_schedule_make)

file(STRINGS ledger.c wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "^WRAP\\(([a-z_0-9]+),.*" "-Wl,--wrap=\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ledger.c)
target_sources(test-comm-leaks PRIVATE ledger.c)
target_link_options(test-comm-leaks PRIVATE ${wrapped} -Wl,--wrap=free,--wrap=munmap)

file(GLOB public_headers ${PROJECT_SOURCE_DIR}/include/*.h)
nunacoll_register_test(comm-library ${CMAKE_CURRENT_SOURCE_DIR}/check_library.sh
                       $<TARGET_FILE:nunacoll> ${public_headers})
