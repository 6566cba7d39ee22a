/* The ways that a job could run, and the choice among them. */
#ifndef NUNA_PLANNER_CANDIDATES_H
#define NUNA_PLANNER_CANDIDATES_H

#include "planner/cost.h"

/* The best arrangement of one algorithm. Returns NULL, or the static reason why it cannot run. */
const char *nuna_best_of(struct nuna_study *study, const struct nuna_job *job,
                         enum nuna_algorithm algorithm, struct nuna_candidate *best);

/* Whether the collective has this algorithm on any machine. */
bool nuna_collective_has(nunacoll_collective_t collective, enum nuna_algorithm algorithm);

/* The forced algorithm, else the tuned one, else the cheapest. Returns as nuna_best_of. */
const char *nuna_choose(struct nuna_study *study, const struct nuna_job *job,
                        struct nuna_candidate *choice);

/* Sizes share a plan, which is made for the largest of them. Classes end at powers of two, and
 * wherever a tuned choice begins or ends. */
struct nuna_size_class {
    uint64_t planned_bytes;
    bool last; /* it takes all larger sizes too */
};

struct nuna_size_class nuna_size_class(const struct nuna_study *study,
                                       nunacoll_collective_t collective, uint64_t bytes);

#endif
