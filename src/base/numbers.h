/* Arithmetic on counts and sizes. For doubles, use fmin and fmax. */
#ifndef NUNA_BASE_NUMBERS_H
#define NUNA_BASE_NUMBERS_H

#include <stdint.h>

static inline uint64_t nuna_smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t nuna_divide_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit;
}

static inline uint64_t nuna_round_up(uint64_t value, uint64_t unit)
{
    return nuna_divide_up(value, unit) * unit;
}

#endif
