add_library(nuna_base STATIC call.c exchange.c log.c plan.c settings.c status.c trace.c
  trace_file.c)
target_link_libraries(nuna_base PUBLIC Threads::Threads PkgConfig::jansson)
