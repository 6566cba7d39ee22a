target_sources(nunacoll-tool PRIVATE run.c run_child.c run_find.c run_links.c)
target_link_libraries(nunacoll-tool PRIVATE nuna_topology ${CMAKE_DL_LIBS})
