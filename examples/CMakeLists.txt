# Builds against an installed nunacoll:
#   cmake -S examples -B examples-build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples-build
cmake_minimum_required(VERSION 3.22)
project(nunacoll-examples LANGUAGES C)

find_package(nunacoll 0.1 REQUIRED)

find_package(MPI COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(mpi_all_reduce mpi_all_reduce.c)
  target_link_libraries(mpi_all_reduce PRIVATE nunacoll::nunacoll MPI::MPI_C)
endif()

set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "GPU architectures; newer ones compile its PTX")
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  add_executable(decode_step decode_step.cu)
  target_link_libraries(decode_step PRIVATE nunacoll::nunacoll)
endif()
