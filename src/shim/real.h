/* The real NCCL, behind the shim. */
#ifndef NUNA_SHIM_REAL_H
#define NUNA_SHIM_REAL_H

#include <stdbool.h>

#include "shim/nccl_abi.h"

/* A function is NULL if this NCCL is too old for it, or if there is no NCCL. */
struct nuna_real_nccl {
#define NUNA_DECLARE(name, ...) ncclResult_t (*name)(__VA_ARGS__);
    NUNA_WRAPPED_NCCL_FUNCTIONS(NUNA_DECLARE)
    NUNA_OTHER_NCCL_FUNCTIONS(NUNA_DECLARE)
#undef NUNA_DECLARE
    const char *(*GetLastError)(ncclComm_t handle);
    const char *start, *end; /* where it is mapped */
};

extern struct nuna_real_nccl nuna_real;

void nuna_real_load(void);
void *nuna_real_find(const char *symbol);

/* Says which function is lacking, and how to mend that. */
ncclResult_t nuna_real_missing(const char *symbol);

/* Warns, once, if the process holds a second NCCL: its users bypass the shim. */
void nuna_real_check_copies(void);

#define NUNA_REAL(name, ...)                                                                       \
    (nuna_real.name ? nuna_real.name(__VA_ARGS__) : nuna_real_missing("nccl" #name))

/* False for a result that is neither success nor success to come. */
static inline bool nuna_nccl_accepted(ncclResult_t result)
{
    return result == ncclSuccess || result == ncclInProgress;
}

/* For work that goes on after a failure, since peers wait for it. A failure outranks progress. */
static inline void nuna_keep_worst(ncclResult_t *result, ncclResult_t next)
{
    if (next != ncclSuccess && nuna_nccl_accepted(*result))
        *result = next;
}

/* NCCL's own view of a communicator: ready, in progress or failed. */
ncclResult_t nuna_real_state(ncclComm_t handle);

/* Waits for a non-blocking communicator to finish what it was last asked. */
ncclResult_t nuna_real_wait(ncclComm_t handle);

#endif
