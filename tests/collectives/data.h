/* Inputs. Each element follows from its rank, its index and the call's serial number, so every rank
 * can work out what the others sent, and stale data shows. */
#ifndef NUNA_TEST_COLLECTIVES_DATA_H
#define NUNA_TEST_COLLECTIVES_DATA_H

#include "tests/support/reference.h"

enum data_kind {
    DATA_ORDINARY,   /* magnitudes from 1/8 to 8; any bits for integers */
    DATA_CANCELLING, /* large terms that cancel between ranks, so that order decides the sum */
    DATA_ANY_BITS,
    DATA_SPECIAL,       /* zeros, subnormals, extremes, infinities and NaNs, all ones included */
    DATA_EVERY_PATTERN, /* of 16 bits, in both halves of a word, from one rank; -0 from the rest */
    DATA_ZEROS,
    DATA_NEGATIVE_ZEROS,
    DATA_ONE_SENDER, /* zeros from all but one rank */
    DATA_WHOLE,      /* small whole numbers, whose sum is exact in any order */
};

enum { DATA_EVERY_PATTERN_COUNT = 2 << 16 };

struct data {
    enum data_kind kind;
    nunacoll_datatype_t type;
    unsigned serial;
    int nranks;
};

/* Inputs repeat after this many elements. */
size_t data_period(const struct data *data);

uint64_t data_element(const struct data *data, int rank, size_t index);

/* The ranks' elements at `index`, reduced by the reference. */
uint64_t data_reduced(const struct data *data, nunacoll_op_t op, size_t index);

/* Well-mixed bits. */
uint64_t data_hash(uint64_t a, uint64_t b, uint64_t c);

#endif
