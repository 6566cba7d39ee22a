add_executable(nunacoll-tool main.c)
set_target_properties(nunacoll-tool PROPERTIES OUTPUT_NAME nunacoll)
target_link_libraries(nunacoll-tool PRIVATE nuna_base)

foreach(command topo probe plan run doctor report)
  include(${CMAKE_CURRENT_SOURCE_DIR}/${command}.cmake OPTIONAL)
endforeach()
