add_library(nuna_planner STATIC
  candidates.c cost.c footprint.c host.c host_cost.c host_slots.c planner.c scratch.c slots.c
  study.c walk.c)
target_link_libraries(nuna_planner PUBLIC nuna_routing nuna_placement)
