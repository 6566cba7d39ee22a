add_library(nuna_test_reference STATIC reference.c)
target_link_libraries(nuna_test_reference PUBLIC m)

# Its users link the library themselves: the shared `nunacoll`, or the static `nuna_comm`.
add_library(nuna_test_rig STATIC rig.c rig_work.c rig_host.c)
target_link_libraries(nuna_test_rig PUBLIC nuna_test_harness nuna_test_reference)
