cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)

find_package(nunacoll ${WANTED} REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)
configure_file(sum.c sum.cpp COPYONLY)

add_executable(sum-c sum.c)
target_link_libraries(sum-c PRIVATE nunacoll::nunacoll)

add_executable(sum-cxx ${PROJECT_BINARY_DIR}/sum.cpp)
target_link_libraries(sum-cxx PRIVATE nunacoll::nunacoll)

add_executable(sum-static sum.c)
target_link_libraries(sum-static PRIVATE nunacoll::static)
