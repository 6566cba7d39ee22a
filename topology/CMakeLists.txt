add_library(nuna_topology INTERFACE)
