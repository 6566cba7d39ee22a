nunacoll_add_test(collectives UNREGISTERED LIBRARIES nuna_test_rig nunacoll
  SOURCES suite.c data.c trial.c
          ranks.c values.c algorithms.c sizes.c fused.c order.c dependent.c buffers.c)

# collectives_entry(NAME BACKEND FILTER [LAUNCHER...]). FILTER is a list of patterns for test names;
# those after a "-" are left out.
function(collectives_entry name backend filter)
  list(TRANSFORM filter REPLACE "^([a-z*])" "collectives.\\1")
  list(JOIN filter ":" filter)
  string(REPLACE ":-:" "-" filter ${filter})
  nunacoll_register_test(collectives-${name} ${CMAKE_COMMAND} -E env NUNACOLL_BACKEND=${backend}
                         ${ARGN} $<TARGET_FILE:test-collectives> --gtest_filter=${filter})
endfunction()

collectives_entry(host host "*;-;sizes_above_4_gib")
collectives_entry(host-4-gib host sizes_above_4_gib)
set_tests_properties(collectives-host PROPERTIES LABELS host)

if(NOT NUNACOLL_HAVE_CUDA)
  nunacoll_skip_test(collectives-cuda "no CUDA toolkit")
  return()
endif()
nunacoll_embed_kernels(test-collectives neighbour_kernels neighbours.cu)
