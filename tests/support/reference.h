/* What reductions must give, worked out one element at a time from the words of nunacoll.h. Shares
 * no code with the library. Elements travel as their bits, in the low end of a uint64_t. */
#ifndef NUNA_TEST_REFERENCE_H
#define NUNA_TEST_REFERENCE_H

#include <stdbool.h>

#include "nunacoll.h"

enum { REFERENCE_TYPES = NUNACOLL_FLOAT8_E5M2 + 1, REFERENCE_OPS = NUNACOLL_AVG + 1 };

struct reference_type {
    const char *name;
    unsigned bytes;
    bool is_signed;
    int exponent_bits; /* 0 for integers */
    int mantissa_bits;
};

extern const struct reference_type reference_types[REFERENCE_TYPES];

uint64_t reference_load(nunacoll_datatype_t type, const void *array, size_t index);
void reference_store(nunacoll_datatype_t type, void *array, size_t index, uint64_t bits);

/* For floating-point types. Encoding rounds to nearest even, and FP8 saturates. */
double reference_decode(nunacoll_datatype_t type, uint64_t bits);
uint64_t reference_encode(nunacoll_datatype_t type, double value);

/* Reduces one element from each rank, in rank order. */
uint64_t reference_reduce(nunacoll_datatype_t type, nunacoll_op_t op, const uint64_t *by_rank,
                          int nranks);

/* The same bits, or both NaN. */
bool reference_same(nunacoll_datatype_t type, uint64_t a, uint64_t b);

#endif
