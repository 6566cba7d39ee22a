/* One rank of the benchmark, which does the jobs that it is given. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include "base/exchange.h"
#include "perf/device.h"
#include "perf/mpi_module.h"
#include "perf/pattern.h"

/* How a rank is tied to the others. */
struct bench_seat {
    struct nuna_exchange exchange;
    struct bench_platform platform;
    int local_rank;
    const struct bench_mpi *mpi; /* NULL outside an MPI job */
    void *floor_lines;           /* bench_floor_bytes() that all ranks see, or NULL */
};

enum bench_buffer {
    BENCH_SEND,
    BENCH_RECV,
    BENCH_RESIDUAL, /* from here on only for fused calls */
    BENCH_RESIDUAL_OUT,
    BENCH_WEIGHTS,
    BENCH_BUFFERS
};

struct bench_worker {
    struct bench_seat seat;
    struct bench_device device;
    struct bench_pattern pattern;
    struct bench_job job; /* the one in hand */
    size_t capacity;      /* what each buffer needs for it */
    char *buffers[BENCH_BUFFERS];
    size_t buffer_bytes[BENCH_BUFFERS];
    char *send, *recv;    /* of the job in hand; a contender may put its own here */
    nunacoll_comm_t comm; /* of the job in hand, or NULL */

    /* Each belongs to the contenders of one file. */
    struct bench_communicators *communicators;
    struct bench_nccl *nccl;
    struct {
        uint64_t exchanges;
        size_t part_bytes, out_bytes;
    } floor;
};

/* Closing is valid after a failed open. */
nunacoll_result_t bench_worker_open(struct bench_worker *worker, const struct bench_seat *seat);
void bench_worker_close(struct bench_worker *worker);

/* Collective. NUNACOLL_UNSUPPORTED comes to all ranks together, and leaves them fit for more. */
void bench_worker_do(struct bench_worker *worker, const struct bench_job *job,
                     struct bench_reply *reply);

/* Does the jobs that come over a socket, until told to quit. Returns an exit status. */
int bench_worker_serve(const struct bench_seat *seat, int socket);

#endif
