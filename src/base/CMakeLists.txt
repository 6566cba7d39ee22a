add_library(nuna_base STATIC plan.c status.c)
