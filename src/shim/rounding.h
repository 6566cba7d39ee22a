/* Whether two results of one reduction differ by more than their orders of rounding allow. */
#ifndef NUNA_SHIM_ROUNDING_H
#define NUNA_SHIM_ROUNDING_H

#include <stdbool.h>

#include "nunacoll.h"

struct nuna_results {
    nunacoll_datatype_t type;
    nunacoll_op_t op;
    int nranks;
    size_t count;
    const void *ours, *theirs;
    const void *greatest, *least; /* of each element's inputs; NULL if all bits must be equal */
};

bool nuna_type_rounds(nunacoll_datatype_t type);

/* Names the first element that differs too much. */
nunacoll_result_t nuna_results_compare(const struct nuna_results *results);

#endif
