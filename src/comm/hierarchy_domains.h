/* The ranks of a communicator, divided into domains within which they share memory. */
#ifndef NUNA_COMM_HIERARCHY_DOMAINS_H
#define NUNA_COMM_HIERARCHY_DOMAINS_H

#include <stdbool.h>

#include "nunacoll.h"

/* Domains go by their lowest rank, and their members by rank. */
struct nuna_domains {
    int nranks;
    int count;
    int of_rank[NUNACOLL_MAX_WORLD_RANKS];
    int index_of_rank[NUNACOLL_MAX_WORLD_RANKS]; /* within its domain */
    int first[NUNACOLL_MAX_WORLD_RANKS + 1];     /* by domain, in `members` */
    int members[NUNACOLL_MAX_WORLD_RANKS];
};

/* Ranks with equal `machines` share a domain, and so does each run of `team` consecutive ranks. A
 * domain past NUNACOLL_MAX_RANKS is cut up. */
void nuna_domains_make(struct nuna_domains *domains, const uint64_t *machines, int nranks,
                       int team);

static inline int nuna_domain_size(const struct nuna_domains *domains, int domain)
{
    return domains->first[domain + 1] - domains->first[domain];
}

static inline int nuna_domain_member(const struct nuna_domains *domains, int domain, int index)
{
    return domains->members[domains->first[domain] + index];
}

#endif
