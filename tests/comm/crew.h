/* Ranks as processes that may die, stall or differ in their surroundings, which the rig's may not.
 * Bodies get a struct rig_rank, and may use the rig's functions that are not marked "all ranks". */
#ifndef NUNA_TEST_CREW_H
#define NUNA_TEST_CREW_H

#include <pthread.h>
#include <sys/types.h>

#include "tests/support/rig.h"

enum { CREW_MAX_RANKS = 8, CREW_BUFFER_BYTES = 1 << 16 };

struct crew {
    int nranks;
    unsigned doomed;        /* a bit for each rank that must end by SIGKILL */
    const char *settings;   /* for config.settings */
    double timeout_seconds; /* 0 for one that no test reaches */
    bool without_comm;      /* the body makes its own, from rank->id and rank->config */
    /* Runs in each rank's process before CUDA starts. */
    void (*prepare)(struct rig_rank *rank);
    const void *context;
};

#define OWN_INIT(...) (&(struct crew){.without_comm = true, __VA_ARGS__})

/* Fails the cmocka test if a rank fails or hangs. Skips it without a GPU for each rank, or if a
 * rank exits with NUNA_TEST_SKIPPED. The id comes from the calling process, which is no rank. */
void crew_run(const struct crew *crew, rig_body body);

/* ---- For bodies ---- */

/* A barrier of the ranks that are not doomed. */
void crew_meet(struct rig_rank *rank);

/* One-way signals, numbered from 0 to 31. */
void crew_signal(int number);
void crew_await(int number);

pid_t crew_pid(int rank);

/* With crew_meet: gives every surviving rank the same fresh rank->id. */
void crew_renew_id(struct rig_rank *rank);

/* With crew_meet: fails unless all surviving ranks pass the same value. */
void crew_check_same(struct rig_rank *rank, uint64_t value, const char *what);

/* With crew_meet: whether any surviving rank passes true. */
bool crew_any(struct rig_rank *rank, bool mine);

nunacoll_result_t crew_init(struct rig_rank *rank);

/* CREW_BUFFER_BYTES of the back end's memory, the same at each call. */
void *crew_buffer(struct rig_rank *rank);

/* A call's whole outcome: `status`, or else the async error once the streams have drained. */
nunacoll_result_t crew_finish(struct rig_rank *rank, nunacoll_result_t status);

/* All-reduces data that differs by rank, index and `round` in `buffer`, and checks the result. */
nunacoll_result_t crew_try_sum(struct rig_rank *rank, nunacoll_comm_t comm, void *buffer,
                               size_t count, int round);
#define CREW_SUM(rank, count, round)                                                               \
    RIG_OK(rank, crew_try_sum(rank, (rank)->comm, crew_buffer(rank), count, round))

/* With crew_meet: the ranks of rank->comm choose alike at all sizes, and a sum is right. */
void crew_check_one_plan(struct rig_rank *rank);

/* Starts a thread that aborts rank->comm after a moment. */
pthread_t crew_abort_soon(struct rig_rank *rank);

/* Checks a status, and that this thread's message holds each of the given phrases. */
#define CREW_FAILS(rank, call, status, ...)                                                        \
    crew_check_failure(rank, __FILE__, __LINE__, call, status, (const char *[]){__VA_ARGS__, NULL})
void crew_check_failure(const struct rig_rank *rank, const char *file, int line,
                        nunacoll_result_t got, nunacoll_result_t wanted, const char **phrases);

#endif
