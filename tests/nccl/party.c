#include "tests/nccl/party.h"

#include <stdlib.h>
#include <unistd.h>

#include "tests/support/harness.h"

_Thread_local ncclComm_t party_comm;

/* The ranks inherit these when they are forked. */
static struct party current;
static rig_body current_body;
static ncclUniqueId id;

ncclResult_t party_settle(ncclComm_t comm, ncclResult_t result)
{
    while (result == ncclInProgress && ncclCommGetAsyncError(comm, &result) == ncclSuccess)
        usleep(200);
    return result;
}

static void attend(struct rig_rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = !current.non_blocking;
    ncclResult_t result =
        ncclCommInitRankConfig(&party_comm, rank->nranks, id, rank->rank, &config);
    PARTY_OK(rank, result);
    current_body(rank);
    rig_quiesce(rank);
    RIG_OK(rank, nunacoll_comm_destroy(rank->comm));
    rank->comm = NULL;
    PARTY_OK(rank, ncclCommDestroy(party_comm));
}

void party_run(struct party party, rig_body body)
{
    static const char *set_before;
    if (set_before)
        unsetenv(set_before);
    if (rig_platform()->gpus < party.nranks || (party.knob && !rig_platform()->emulated))
        skip();
    set_before = party.knob;
    if (party.knob)
        setenv(party.knob, party.value, 1);
    current = party;
    current_body = body;
    assert_int_equal(ncclGetUniqueId(&id), ncclSuccess);
    rig_run(&(struct rig_options){.nranks = party.nranks,
                                  .mode = party.mode,
                                  .context = party.context,
                                  .without_comm = true},
            attend);
}
