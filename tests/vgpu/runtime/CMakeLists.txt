if(NOT NUNACOLL_HAVE_CUDA)
  return()
endif()

add_library(vgpu_front_driver STATIC driver.c)
target_link_libraries(vgpu_front_driver PUBLIC nuna_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

# Programs ask for the toolkit's SONAME, and for symbols in a version node of the same name.
string(REGEX MATCH "^[0-9]+" cuda_major ${NUNACOLL_CUDA_VERSION})
set(version_script ${CMAKE_CURRENT_BINARY_DIR}/cudart.map)
file(CONFIGURE OUTPUT ${version_script} @ONLY
     CONTENT "libcudart.so.@cuda_major@ { global: cuda*; __cuda*; local: *; };\n")

add_library(vgpu-cudart SHARED device.c error.c kernel.c memory.c stream.c)
target_link_libraries(vgpu-cudart PRIVATE vgpu_front_driver INTERFACE nuna_cuda_headers)
target_link_options(vgpu-cudart PRIVATE LINKER:--version-script=${version_script},-z,defs)
set_target_properties(vgpu-cudart PROPERTIES OUTPUT_NAME cudart SOVERSION ${cuda_major}
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/vgpu)
