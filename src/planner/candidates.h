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

#endif
