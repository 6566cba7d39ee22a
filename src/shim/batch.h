/* Launches the calls of one group, or one call alone, without waiting on the host between GPUs. */
#ifndef NUNA_SHIM_BATCH_H
#define NUNA_SHIM_BATCH_H

#include "shim/comm.h"

struct nuna_queued_call {
    struct nuna_nccl_call call;
    struct nuna_shim_comm *comm;
    bool taken;        /* else NCCL has it already, and only its order is ours to keep */
    unsigned turn;     /* among the taken calls of its communicator */
    unsigned position; /* in the group */
    struct nuna_order_capture *capture;
    CUdeviceptr check; /* memory for NUNACOLL_VERIFY, if it picked this call */
};

ncclResult_t nuna_batch_run_one(struct nuna_queued_call *call);

/* Ends NCCL's group too, whatever happens. Reorders `calls`. */
ncclResult_t nuna_batch_run_group(struct nuna_queued_call *calls, size_t count);

#endif
