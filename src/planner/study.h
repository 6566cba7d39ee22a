/* What the planner works out once for a request, and then uses for every size and collective. */
#ifndef NUNA_PLANNER_STUDY_H
#define NUNA_PLANNER_STUDY_H

#include "placement/placement.h"
#include "planner/planner.h"
#include "planner/scratch.h"

/* The links between GPUs, when every rank sends equally to every other. */
struct nuna_fabric {
    double mean_ns, worst_ns;
    double ns_per_byte; /* on the busiest link, for each byte that a rank sends */
};

/* Unloaded times across the chip, one way. */
struct nuna_distances {
    float sm_port[NUNA_SM_IDS_MAX][NUNA_PORTS_MAX];
    float sm_stack[NUNA_SM_IDS_MAX][NUNA_STACKS_MAX];
    float port_stack[NUNA_PORTS_MAX][NUNA_STACKS_MAX];
    /* What a probe would find: mean round trips by domain of SM and of the peer's page. */
    uint16_t remote_ns[NUNA_CHIP_DOMAINS_MAX][NUNA_CHIP_DOMAINS_MAX];
};

struct nuna_study {
    struct nuna_plan_request request;
    int nranks;
    bool multicast;
    bool steerable;
    struct nuna_relays relays;
    struct nuna_scratch scratch;
    struct nuna_fabric fabric;
    struct nuna_sides sides[NUNACOLL_MAX_RANKS];
    bool sides_face; /* measured paths changed some rank's home */
    int split_count;
    struct nuna_port_domains splits[NUNA_GRANULARITIES_MAX];
    struct nuna_distances distances;
    struct nuna_walks *walks;
};

/* For a machine of GPUs. What the request points to must outlive the study. */
nunacoll_result_t nuna_study_open(const struct nuna_plan_request *request,
                                  struct nuna_study **study);
void nuna_study_close(struct nuna_study *study);

/* The bytes that one role receives at a time. NUNA_POOLS stands for zero copy. */
double nuna_study_role_bytes(const struct nuna_study *study, enum nuna_pool_id pool);

#endif
