/* The counters behind NUNACOLL_STATS. */
#ifndef NUNA_SHIM_STATS_H
#define NUNA_SHIM_STATS_H

#include "shim/call.h"

/* Arranges for a report at exit. */
void nuna_stats_start(void);

void nuna_stats_count(enum nuna_operation operation, size_t bytes, enum nuna_outcome outcome);
void nuna_stats_count_verified(void);

/* Prints what has been counted since the last report, if anything has. */
void nuna_stats_report(void);

#endif
