add_library(nuna_test_planning STATIC planning.c)
target_link_libraries(nuna_test_planning PUBLIC nuna_planner nuna_test_harness)

foreach(name properties choices locality cost)
  nunacoll_add_test(plan-${name} SOURCES test_${name}.c LIBRARIES nuna_test_planning)
  set_tests_properties(plan-${name} PROPERTIES LABELS host)
endforeach()

nunacoll_add_test(workload SOURCES test_workload.c LIBRARIES nuna_workload)
nunacoll_add_test(plan-tool SOURCES test_tool.c LIBRARIES nuna_topology PkgConfig::libxml2)
target_compile_definitions(test-plan-tool PRIVATE TOOL="$<TARGET_FILE:nunacoll-tool>")
add_dependencies(test-plan-tool nunacoll-tool)
set_tests_properties(workload plan-tool PROPERTIES LABELS host)
