add_library(nuna_test_crew STATIC crew.c)
target_link_libraries(nuna_test_crew PUBLIC nuna_test_rig nuna_comm)

foreach(part arguments bootstrap failures groups init)
  nunacoll_add_test(comm-${part} UNREGISTERED SOURCES test_${part}.c LIBRARIES nuna_test_crew)
  nunacoll_register_test(comm-${part} env NUNACOLL_BACKEND=host $<TARGET_FILE:test-comm-${part}>)
  set_tests_properties(comm-${part} PROPERTIES LABELS host)
endforeach()
