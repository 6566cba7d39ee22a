add_library(nuna_workload STATIC config.c step.c)
target_link_libraries(nuna_workload PUBLIC nuna_topology)
