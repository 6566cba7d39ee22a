#include "comm/hierarchy_domains.h"

static int lowest_of(const int *lower, int rank)
{
    while (lower[rank] != rank)
        rank = lower[rank];
    return rank;
}

static void unite(int *lower, int a, int b)
{
    a = lowest_of(lower, a);
    b = lowest_of(lower, b);
    lower[a > b ? a : b] = a > b ? b : a;
}

void nuna_domains_make(struct nuna_domains *domains, const uint64_t *machines, int nranks, int team)
{
    int lower[NUNACOLL_MAX_WORLD_RANKS];
    for (int rank = 0; rank < nranks; rank++) {
        int first = 0;
        while (machines[first] != machines[rank])
            first++;
        lower[rank] = rank;
        unite(lower, rank, first);
        unite(lower, rank, rank - rank % team);
    }

    *domains = (struct nuna_domains){.nranks = nranks};
    int open_domain[NUNACOLL_MAX_WORLD_RANKS] = {0}, sizes[NUNACOLL_MAX_WORLD_RANKS] = {0};
    for (int rank = 0; rank < nranks; rank++) {
        int lowest = lowest_of(lower, rank);
        if (lowest == rank || sizes[open_domain[lowest]] == NUNACOLL_MAX_RANKS)
            open_domain[lowest] = domains->count++;
        domains->of_rank[rank] = open_domain[lowest];
        domains->index_of_rank[rank] = sizes[open_domain[lowest]]++;
    }
    for (int domain = 0; domain < domains->count; domain++)
        domains->first[domain + 1] = domains->first[domain] + sizes[domain];
    for (int rank = 0; rank < nranks; rank++)
        domains->members[domains->first[domains->of_rank[rank]] + domains->index_of_rank[rank]] =
            rank;
}
