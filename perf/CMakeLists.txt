add_executable(nunacoll-bench
  main.c options.c output.c session.c compare.c percentile.c
  sweep.c table.c plot.c awareness.c tune.c model.c
  team.c team_fork.c team_launch.c team_mpi.c module.c platform.c
  worker.c workload.c pattern.c device_host.c
  contender_nunacoll.c contender_mpi.c contender_floor.c)
target_link_libraries(nunacoll-bench PRIVATE nunacoll nuna_base nuna_topology nuna_workload PkgConfig::hwloc
                      PkgConfig::jansson m ${CMAKE_DL_LIBS})

# One module for each MPI, so that the benchmark itself runs where there is none.
function(nunacoll_bench_mpi name package)
  pkg_check_modules(bench_${name} QUIET IMPORTED_TARGET ${package})
  if(NOT bench_${name}_FOUND)
    message(STATUS "No ${package}: the benchmark will lack the peer ${name}")
    return()
  endif()
  add_library(nunacoll-bench-${name} MODULE mpi_module.c)
  target_link_libraries(nunacoll-bench-${name} PRIVATE nunacoll PkgConfig::bench_${name})
  add_dependencies(nunacoll-bench nunacoll-bench-${name})
endfunction()

nunacoll_bench_mpi(openmpi ompi-c)
nunacoll_bench_mpi(mpich mpich)

if(NUNACOLL_HAVE_CUDA)
  target_sources(nunacoll-bench PRIVATE device_cuda.c floor_cuda.c)
  nunacoll_embed_kernels(nunacoll-bench bench_floor_kernels floor_kernels.cu)
  target_compile_definitions(nunacoll-bench PRIVATE BENCH_HAVE_CUDA)
  target_link_libraries(nunacoll-bench PRIVATE nuna_cuda_driver)

  add_executable(nunacoll-bench-call-time call_time.c percentile.c)
  target_link_libraries(nunacoll-bench-call-time PRIVATE nuna_comm nuna_cuda_driver PkgConfig::jansson m)
  add_dependencies(nunacoll-bench nunacoll-bench-call-time)
endif()

if(NUNACOLL_HAVE_NCCL)
  target_sources(nunacoll-bench PRIVATE contender_nccl.c)
  target_compile_definitions(nunacoll-bench PRIVATE BENCH_HAVE_NCCL)
  target_link_libraries(nunacoll-bench PRIVATE nuna_nccl_headers)
endif()

add_subdirectory(shim)
