# Finds the NCCL headers that have a device API. Nothing links NCCL: it is found at run time.
# Sets NUNACOLL_HAVE_NCCL, NUNACOLL_NCCL_VERSIONS (codes such as 22809, in the order found) and
# NUNACOLL_NCCL_INCLUDE_<code>. The target nuna_nccl_headers gives the first of them.
set(NUNACOLL_NCCL_INCLUDE_DIRS "" CACHE STRING
    "Folders that hold nccl.h, one for each NCCL generation to serve; empty for the system's")

set(NUNACOLL_HAVE_NCCL OFF)
set(NUNACOLL_NCCL_VERSIONS "")
if(NOT NUNACOLL_HAVE_CUDA)
  return()
endif()

set(nccl_folders ${NUNACOLL_NCCL_INCLUDE_DIRS})
if(NOT nccl_folders)
  find_path(NUNACOLL_NCCL_SYSTEM_INCLUDE nccl_device.h HINTS ENV NCCL_HOME ${NUNACOLL_CUDA_INCLUDE}
            PATH_SUFFIXES include)
  if(NOT NUNACOLL_NCCL_SYSTEM_INCLUDE)
    message(STATUS "No headers of NCCL 2.28 or later: NCCL's windows will not be used")
    return()
  endif()
  set(nccl_folders ${NUNACOLL_NCCL_SYSTEM_INCLUDE})
endif()

foreach(folder ${nccl_folders})
  if(NOT EXISTS ${folder}/nccl.h OR NOT EXISTS ${folder}/nccl_device.h)
    message(FATAL_ERROR "NUNACOLL_NCCL_INCLUDE_DIRS: ${folder} does not hold nccl.h and nccl_device.h")
  endif()
  file(STRINGS ${folder}/nccl.h definition REGEX "^#define NCCL_VERSION_CODE [0-9]+")
  string(REGEX MATCH "[0-9]+" code "${definition}")
  if(NOT code IN_LIST NUNACOLL_NCCL_VERSIONS)
    list(APPEND NUNACOLL_NCCL_VERSIONS ${code})
    set(NUNACOLL_NCCL_INCLUDE_${code} ${folder})
  endif()
endforeach()

list(GET nccl_folders 0 folder)
add_library(nuna_nccl_headers INTERFACE)
target_include_directories(nuna_nccl_headers SYSTEM INTERFACE ${folder})
target_link_libraries(nuna_nccl_headers INTERFACE nuna_cuda_headers)
set(NUNACOLL_HAVE_NCCL ON)
message(STATUS "NCCL: building adapters for ${NUNACOLL_NCCL_VERSIONS}")

# nunacoll_add_nccl_source(TARGET VERSION SOURCE [FLAGS...])
# NCCL's device headers are C++. This compiles a host file that uses them, and nothing of the C++
# run-time library, against one generation.
function(nunacoll_add_nccl_source target version source)
  cmake_path(ABSOLUTE_PATH source)
  cmake_path(GET source STEM name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}-${name}-${version}.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_C_COMPILER} -x c++ -std=c++17 -O1 -fPIC -fno-exceptions -Wall ${ARGN}
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/src
            -isystem ${NUNACOLL_NCCL_INCLUDE_${version}} -isystem ${NUNACOLL_CUDA_INCLUDE}
            -MD -MF ${object}.d -c -o ${object} ${source}
    DEPENDS ${source} DEPFILE ${object}.d COMMENT "Compiling ${name} for NCCL ${version}" VERBATIM)
  target_sources(${target} PRIVATE ${object})
endfunction()

# nunacoll_embed_nccl_kernels(TARGET VERSION NAME SOURCE [PTX_ONLY]) embeds NAME_VERSION.
# nvcc searches the toolkit, which may hold another NCCL, before any -isystem folder.
function(nunacoll_embed_nccl_kernels target version name source)
  nunacoll_embed_kernels(${target} ${name}_${version} ${source} ${ARGN} FLAGS
                         -I${NUNACOLL_NCCL_INCLUDE_${version}} -DNUNA_NCCL_VERSION=${version})
endfunction()
