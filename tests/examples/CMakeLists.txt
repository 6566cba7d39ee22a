# The examples' own project, built against an installed tree as their readers will.
set(script bash ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh ${PROJECT_BINARY_DIR})

find_program(NUNACOLL_MPIRUN mpirun)
pkg_search_module(example_mpi QUIET IMPORTED_TARGET mpi-c ompi-c mpich)
if(NUNACOLL_MPIRUN AND example_mpi_FOUND)
  nunacoll_register_test(example-mpi ${script} no-nvcc mpi)
  # Also built here, for the compiler's warnings and for lint.
  add_library(example-mpi OBJECT ${PROJECT_SOURCE_DIR}/examples/mpi_all_reduce.c)
  target_link_libraries(example-mpi PRIVATE PkgConfig::example_mpi)
else()
  nunacoll_skip_test(example-mpi "there is no MPI")
endif()

if(NUNACOLL_HAVE_CUDA)
  nunacoll_register_test(example-decode-step ${script} ${NUNACOLL_NVCC} decode_step)
else()
  nunacoll_skip_test(example-decode-step "there is no CUDA toolkit")
endif()
