target_sources(nunacoll-tool PRIVATE report.c report_read.c)
target_link_libraries(nunacoll-tool PRIVATE PkgConfig::jansson m)
