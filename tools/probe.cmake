target_sources(nunacoll-tool PRIVATE probe.c)
