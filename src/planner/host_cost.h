/* The time of a call on CPU ranks. */
#ifndef NUNA_PLANNER_HOST_COST_H
#define NUNA_PLANNER_HOST_COST_H

#include "planner/planner.h"

struct nuna_host_model {
    const struct nuna_schedule *schedule; /* with its layouts */
    int ranks_per_cpu;
    double hop_ns; /* a cache line's trip between the farthest cores */
};

/* Takes the hop from the probe, or else from the machine's links, or else assumes one. */
struct nuna_host_model nuna_host_model_make(const struct nuna_plan_request *request,
                                            const struct nuna_schedule *schedule);

double nuna_host_cost_us(const struct nuna_host_model *model, const struct nuna_plan *plan,
                         nunacoll_collective_t collective, uint64_t bytes);

#endif
