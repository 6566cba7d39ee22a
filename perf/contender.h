/* Something whose calls can be timed: nunacoll, a peer, or the floor. */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include "perf/worker.h"

struct bench_contender {
    /* Collective. Gets ready for worker->job, and puts in reply->text the algorithm, or for
     * BENCH_DESCRIBE a description. */
    nunacoll_result_t (*prepare)(struct bench_worker *worker, struct bench_reply *reply);

    /* Brings the ranks together. */
    nunacoll_result_t (*align)(struct bench_worker *worker);

    /* One call, on the buffers that lie `offset` bytes into the worker's. */
    nunacoll_result_t (*call)(struct bench_worker *worker, size_t offset);

    bool unchecked;
};

extern const struct bench_contender bench_nunacoll, bench_zero_copy, bench_unfused;
extern const struct bench_contender bench_mpi_peer, bench_nccl_peer, bench_nccl_windows_peer;
extern const struct bench_contender bench_host_floor;

/* Collective. Sets worker->comm to the communicator with the job's settings. */
nunacoll_result_t bench_use_communicator(struct bench_worker *worker);
nunacoll_result_t bench_align_communicator(struct bench_worker *worker);
void bench_close_communicators(struct bench_worker *worker);

void bench_close_nccl(struct bench_worker *worker);

size_t bench_floor_bytes(int nranks);

/* The library keeps its own last message, which this takes over. */
static inline nunacoll_result_t bench_library(nunacoll_result_t status)
{
    if (status != NUNACOLL_SUCCESS)
        nuna_set_message("%s", nunacoll_last_error(NULL));
    return status;
}

#endif
