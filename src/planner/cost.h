/* The temporal half of the cost model: a kernel's critical path, priced with a walk. */
#ifndef NUNA_PLANNER_COST_H
#define NUNA_PLANNER_COST_H

#include "planner/walk.h"

/* What a choice may depend on. */
struct nuna_job {
    nunacoll_collective_t collective;
    enum nuna_math math;
    bool windowed;
    uint64_t bytes; /* count * element size */
};

struct nuna_estimate {
    double us;
    double start_us;                    /* the part before the first remote store */
    double store_mean_ns, store_max_ns; /* with queueing */
    uint64_t steps;
    enum nuna_resource limit;
};

struct nuna_candidate {
    enum nuna_algorithm algorithm;
    enum nuna_pattern pattern;
    bool multicast;
    struct nuna_arrangement arrangement;
    struct nuna_estimate estimate;
    bool tuned; /* chosen because the machine file says that it measured best */
};

/* Sets the candidate's estimate. */
void nuna_estimate(struct nuna_study *study, const struct nuna_job *job,
                   struct nuna_candidate *candidate);

#endif
