#include <limits.h>

#include "perf/contender.h"

static nunacoll_result_t prepare(struct bench_worker *worker, struct bench_reply *reply)
{
    if (worker->job.workload.count > INT_MAX)
        return nuna_fail(NUNACOLL_UNSUPPORTED, "MPI's counts have 31 bits");
    worker->seat.mpi->version(reply->text, sizeof reply->text);
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t align(struct bench_worker *worker)
{
    worker->seat.mpi->barrier();
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t call(struct bench_worker *worker, size_t offset)
{
    worker->seat.mpi->run(&worker->job.workload, worker->send + offset, worker->recv + offset);
    return NUNACOLL_SUCCESS;
}

const struct bench_contender bench_mpi_peer = {prepare, align, call, false};
