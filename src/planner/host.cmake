target_sources(nuna_planner PRIVATE host.c host_cost.c host_slots.c)
