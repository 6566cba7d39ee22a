/* Where a plan's traffic starts and ends on the chip, once the router and placer have had their
 * say. All ranks are modelled alike, so one footprint is both sender and receiver. */
#ifndef NUNA_PLANNER_FOOTPRINT_H
#define NUNA_PLANNER_FOOTPRINT_H

#include "planner/study.h"

/* The spatial part of a candidate. */
struct nuna_arrangement {
    enum nuna_pool_id pool; /* NUNA_POOLS for zero copy */
    uint32_t role_count;
    bool pinned;
    int split; /* an index into the study's splits */
};

/* A place where a block runs, or may run. Its traffic is spread evenly over the ports, and at the
 * receiver over the stacks. */
struct nuna_source {
    int sm;
    double share; /* of all traffic */
    uint32_t ports, stacks;
};

struct nuna_footprint {
    int source_count;
    struct nuna_source sources[2 * NUNA_SM_IDS_MAX];
    uint32_t block_count;
};

void nuna_find_footprint(const struct nuna_study *study, struct nuna_arrangement arrangement,
                         struct nuna_footprint *footprint);

#endif
