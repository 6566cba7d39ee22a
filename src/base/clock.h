#ifndef NUNA_BASE_CLOCK_H
#define NUNA_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

/* On a clock that never steps back. */
static inline uint64_t nuna_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* The same in seconds. */
static inline double nuna_now(void)
{
    return 1e-9 * (double)nuna_now_ns();
}

#endif
