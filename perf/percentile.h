#ifndef BENCH_PERCENTILE_H
#define BENCH_PERCENTILE_H

#include <stddef.h>

/* Sorts the samples. NaN if there are none. */
double bench_percentile(float *samples, size_t count, double fraction);

#endif
