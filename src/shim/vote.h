/* The first step of set-up: through NCCL alone, the ranks learn whether all of them can go on. */
#ifndef NUNA_SHIM_VOTE_H
#define NUNA_SHIM_VOTE_H

#include "shim/comm.h"

struct nuna_ballot {
    uint64_t key;
    int status;
    bool must_serve; /* falling back is an error */
    bool invariant;
    bool one_team;    /* NCCL has all ranks in one NVLink domain, maybe of several machines */
    bool one_machine; /* in the verdict alone */
    char machine[56];
    char reason[248];
};

/* Collective, with the GPU current. Replaces this rank's ballot by the verdict: rank 0's key, the
 * lowest failed rank's status and reason, whether any rank must serve, and where they all are.
 * Fails only if the vote cannot be held, and then NCCL may be left waiting. `watch` stands for
 * ncclCommGetAsyncError. */
nunacoll_result_t nuna_vote(struct nuna_shim_comm *comm, struct nuna_ballot *ballot,
                            ncclResult_t (*watch)(ncclComm_t, ncclResult_t *));

#endif
