#include "perf/percentile.h"

#include <math.h>
#include <stdlib.h>

static int by_value(const void *first, const void *second)
{
    float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

double bench_percentile(float *samples, size_t count, double fraction)
{
    if (count == 0)
        return NAN;
    qsort(samples, count, sizeof *samples, by_value);
    return samples[(size_t)ceil(fraction * (double)count) - 1];
}
