target_sources(nunacoll-tool PRIVATE plan.c plan_compare.c plan_model.c plan_size.c plan_svg.c)
target_link_libraries(nunacoll-tool PRIVATE nuna_importers nuna_planner nuna_workload)
