/* Runs a test body on ranks that share an NCCL communicator. NCCL is whichever libnccl.so.2 the
 * loader finds: the stand-in, or on real GPUs NVIDIA's. */
#ifndef NUNA_TEST_PARTY_H
#define NUNA_TEST_PARTY_H

#include <nccl.h>

#include "tests/support/rig.h"

struct party {
    int nranks;
    enum rig_mode mode;
    bool non_blocking;
    const char *knob, *value; /* a variable for the stand-in; elsewhere such a test skips */
    const void *context;      /* becomes rank->context */
};

/* The calling rank's. The party destroys it, after rank->comm, unless the body leaves NULL here. */
extern _Thread_local ncclComm_t party_comm;

void party_run(struct party party, rig_body body);

/* What a call on a non-blocking communicator came to. */
ncclResult_t party_settle(ncclComm_t comm, ncclResult_t result);

#define PARTY_OK(rank, call)                                                                       \
    RIG_CHECK(rank, party_settle(party_comm, call) == ncclSuccess, "%s: %s", #call,                \
              ncclGetLastError(NULL))

#endif
