/* The CPU kernels on threads, with no communicator. Unlike ranks of the back end, which each map
 * scratch anew, all threads see it at one address, so a race detector can follow the protocol. */
#ifndef NUNA_TEST_HOST_TEAM_H
#define NUNA_TEST_HOST_TEAM_H

#include "kernels/cpu/kernels.h"
#include "planner/planner.h"

struct member {
    struct team *team;
    int rank;
    struct nuna_schedule *schedule;
    struct nuna_cpu_channel channel;
    char complaint[320]; /* fails the test, unless it stays empty */
};

struct team {
    int nranks;
    struct nuna_settings settings;
    char *scratch[NUNACOLL_MAX_RANKS];
    struct member *members;
    void (*body)(struct member *member);
    const void *context;
};

/* CPU ranks dealt out in turn over `numa_nodes`, on a host of `cpus`. */
struct nuna_machine *team_machine(int nranks, int numa_nodes, int cpus);

void team_create(struct team *team, int nranks, int numa_nodes, const char *settings);
void team_run(struct team *team, void (*body)(struct member *member), const void *context);
void team_destroy(struct team *team);

/* Runs a call with the schedule's plan for it. */
bool member_call(struct member *member, const struct nuna_call *call);

#endif
