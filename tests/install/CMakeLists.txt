nunacoll_register_test(install bash ${CMAKE_CURRENT_SOURCE_DIR}/install.sh ${PROJECT_BINARY_DIR}
                       ${PROJECT_VERSION} ${NUNACOLL_REAL_NCCL})
