/* A set of ranks that the coordinator gives jobs to. A team that it started sleeps between jobs, so
 * several teams can take turns on the same cores. */
#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

#include <sys/types.h>

#include "perf/worker.h"

struct bench_team {
    int nranks;
    struct bench_reply *replies; /* to the last job, by rank */

    /* Of a team that this process started. */
    int sockets[NUNACOLL_MAX_RANKS];
    pid_t children[NUNACOLL_MAX_RANKS];
    int child_count;
    bool broken;

    /* Rank 0, where this process is part of the team. */
    struct bench_worker *worker;
};

/* Fails with the first failing rank's message. The team survives NUNACOLL_UNSUPPORTED alone. */
nunacoll_result_t bench_team_ask(struct bench_team *team, const struct bench_job *job);

/* Valid after a failed start, and on a team of zeros. Fails if a rank did not end well. */
nunacoll_result_t bench_team_stop(struct bench_team *team);

/* ---- Ways to start one ---- */

struct bench_team_request {
    struct bench_platform platform;
    int nranks;
    bool threads;
    bool bind;
};

nunacoll_result_t bench_team_fork(struct bench_team *team,
                                  const struct bench_team_request *request);

enum bench_mpi_flavour { BENCH_OPEN_MPI, BENCH_MPICH, BENCH_MPI_FLAVOURS };

const char *bench_mpi_name(enum bench_mpi_flavour flavour);

/* Runs this program again under that MPI's launcher, on this machine alone. */
nunacoll_result_t bench_team_launch(struct bench_team *team, enum bench_mpi_flavour flavour,
                                    const struct bench_team_request *request);

/* The other end of bench_team_launch. Returns an exit status. */
int bench_serve_launched(const char *socket_name, bool bind);

/* Whether a launcher started this process, and whose. */
bool bench_under_mpirun(enum bench_mpi_flavour *flavour);

/* Makes a team of the MPI job that this process is in. Returns on rank 0 alone; the others do
 * jobs until the team stops, and then exit. */
nunacoll_result_t bench_team_join(struct bench_team *team, enum bench_mpi_flavour flavour,
                                  nunacoll_backend_t backend, struct bench_platform *platform);

/* ---- For those ways ---- */

nunacoll_result_t bench_team_init(struct bench_team *team, int nranks);

/* Waits for a reply on every socket. */
nunacoll_result_t bench_team_collect(struct bench_team *team);

nunacoll_result_t bench_team_ask_joined(struct bench_team *team, const struct bench_job *job);
void bench_team_leave(struct bench_team *team);

#endif
