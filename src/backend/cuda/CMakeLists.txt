if(NOT NUNACOLL_HAVE_CUDA)
  return()
endif()

add_library(nuna_cuda_driver STATIC driver.c gpu.c)
target_link_libraries(nuna_cuda_driver PUBLIC nuna_topology nuna_cuda_headers ${CMAKE_DL_LIBS})

add_library(nuna_backend_cuda STATIC gpu.h)
set_target_properties(nuna_backend_cuda PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(nuna_backend_cuda PUBLIC nuna_cuda_driver)
include(${CMAKE_CURRENT_SOURCE_DIR}/probe.cmake OPTIONAL)
include(${CMAKE_CURRENT_SOURCE_DIR}/nccl.cmake OPTIONAL)
