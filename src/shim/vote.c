#include "shim/vote.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "shim/process.h"

static nunacoll_result_t await_ballots(ncclComm_t handle, CUstream stream,
                                       ncclResult_t (*watch)(ncclComm_t, ncclResult_t *))
{
    double deadline = nuna_now() + nuna_shim.settings.timeout_seconds;
    for (; nuna_now() < deadline; nuna_shim_pause()) {
        ncclResult_t state = ncclSuccess, result = watch(handle, &state);
        if (result != ncclSuccess || !nuna_nccl_accepted(state))
            return nuna_fail(NUNACOLL_REMOTE_ERROR, "NCCL failed or was aborted (result %d)",
                             result ? result : state);
        CUresult done = state == ncclSuccess ? nuna_cu.StreamQuery(stream) : CUDA_ERROR_NOT_READY;
        if (done != CUDA_ERROR_NOT_READY)
            return nuna_driver_status(done, "cuStreamQuery");
    }
    return nuna_fail(NUNACOLL_TIMEOUT,
                     "some ranks did not answer in %g s: all must run through the shim, with the "
                     "same NUNACOLL_DISABLE",
                     nuna_shim.settings.timeout_seconds);
}

static nunacoll_result_t gather(struct nuna_shim_comm *comm, const struct nuna_ballot *mine,
                                struct nuna_ballot *all, CUstream stream,
                                ncclResult_t (*watch)(ncclComm_t, ncclResult_t *))
{
    struct nuna_shim_state *state = &comm->state;
    size_t bytes = sizeof *mine * state->nranks;
    NUNA_TRY_CU(MemAlloc, &state->ballots, bytes);
    CUdeviceptr own = state->ballots + sizeof *mine * state->rank;
    NUNA_TRY_CU(MemcpyHtoDAsync, own, mine, sizeof *mine, stream);
    ncclResult_t result = NUNA_REAL(AllGather, (void *)own, (void *)state->ballots, sizeof *mine,
                                    NUNACOLL_UINT8, comm->handle, stream);
    if (!nuna_nccl_accepted(result))
        return nuna_fail(NUNACOLL_REMOTE_ERROR, "ncclAllGather failed (result %d)", result);
    NUNA_TRY(await_ballots(comm->handle, stream, watch));
    NUNA_TRY_CU(MemcpyDtoHAsync, all, state->ballots, bytes, stream);
    return NUNA_CU(StreamSynchronize, stream);
}

static void tally(const struct nuna_ballot *all, int nranks, struct nuna_ballot *verdict)
{
    *verdict = (struct nuna_ballot){
        .key = all[0].key, .invariant = all[0].invariant, .one_team = true, .one_machine = true};
    for (int rank = nranks - 1; rank >= 0; rank--) {
        const struct nuna_ballot *ballot = &all[rank];
        verdict->must_serve |= ballot->must_serve;
        verdict->one_team &= ballot->one_team;
        verdict->one_machine &= memcmp(ballot->machine, all[0].machine, sizeof all->machine) == 0;
        if (ballot->status != NUNACOLL_SUCCESS) {
            verdict->status = ballot->status;
            snprintf(verdict->reason, sizeof verdict->reason, "rank %d: %.220s", rank,
                     ballot->reason);
        } else if (ballot->invariant != verdict->invariant) {
            verdict->status = NUNACOLL_INVALID_USAGE;
            snprintf(verdict->reason, sizeof verdict->reason,
                     "NUNACOLL_INVARIANT differs between rank 0 and rank %d", rank);
        }
    }
}

nunacoll_result_t nuna_vote(struct nuna_shim_comm *comm, struct nuna_ballot *ballot,
                            ncclResult_t (*watch)(ncclComm_t, ncclResult_t *))
{
    struct nuna_ballot *all = calloc(comm->state.nranks, sizeof *all);
    if (!all)
        return nuna_fail_errno("cannot hold the ranks' answers");
    CUstream stream;
    nunacoll_result_t status = NUNA_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    if (status == NUNACOLL_SUCCESS) {
        status = gather(comm, ballot, all, stream, watch);
        /* NCCL's own thread may yet launch on it. */
        if (status == NUNACOLL_SUCCESS || nuna_real_state(comm->handle) != ncclInProgress)
            nuna_cu.StreamDestroy(stream);
    }
    if (status == NUNACOLL_SUCCESS)
        tally(all, comm->state.nranks, ballot);
    free(all);
    return status;
}
