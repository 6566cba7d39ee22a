if(NOT NUNACOLL_HAVE_CUDA)
  nunacoll_skip_test(mutants "needs a CUDA toolkit")
  return()
endif()
nunacoll_register_test(mutants bash ${CMAKE_CURRENT_SOURCE_DIR}/mutants.sh ${NUNACOLL_NVCC}
                       ${PROJECT_SOURCE_DIR} $<TARGET_FILE_DIR:test-soak-vgpu>)
