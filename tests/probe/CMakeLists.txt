if(NOT NUNACOLL_HAVE_CUDA)
  nunacoll_skip_test(probe "no CUDA toolkit")
  return()
endif()

nunacoll_register_test(probe-machine-code bash ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.sh
                       ${PROJECT_BINARY_DIR}/src/backend/cuda/nuna_probe_kernels.fatbin)

add_library(nuna_fake_nvml MODULE fake_nvml.c)
set_target_properties(nuna_fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvml)
nunacoll_add_test(probe-nvml SOURCES test_nvml.c LIBRARIES nuna_backend_cuda UNREGISTERED)
add_dependencies(test-probe-nvml nuna_fake_nvml)
nunacoll_register_test(probe-nvml env LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/nvml
                       $<TARGET_FILE:test-probe-nvml>)

nunacoll_add_test(probe-floorplans SOURCES test_floorplans.c UNREGISTERED
                  LIBRARIES nuna_backend_cuda nuna_test_topology vgpu_inspect)
add_dependencies(test-probe-floorplans vgpu-run)
nunacoll_register_test(probe-floorplans $<TARGET_FILE:vgpu-run> -- $<TARGET_FILE:test-probe-floorplans>)
