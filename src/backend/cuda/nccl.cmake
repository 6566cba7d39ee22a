target_sources(nuna_backend_cuda PRIVATE nccl_api.c nccl_bridge.c nccl_choice.c nccl_link.c
                                         nccl_window.c)
nunacoll_embed_kernels(nuna_backend_cuda nuna_bridge_kernels nccl_bridge.cu)

set(nccl_list "")
foreach(version ${NUNACOLL_NCCL_VERSIONS})
  string(APPEND nccl_list " X(${version})")
  nunacoll_add_nccl_source(nuna_backend_cuda ${version} nccl_adapter.cpp -fvisibility=hidden)
  nunacoll_embed_nccl_kernels(nuna_backend_cuda ${version} nuna_nccl_kernels nccl_adapter.cu)
endforeach()
file(CONFIGURE OUTPUT nccl_versions.h CONTENT "#define NUNA_NCCL_VERSIONS(X)@nccl_list@\n" @ONLY)
set_source_files_properties(nccl_choice.c PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
