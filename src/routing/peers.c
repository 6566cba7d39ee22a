/* The order of sending. The last store to land ends the call, so the longest path goes first. */
#include <math.h>

#include "routing/routing.h"

/* Smaller differences are noise, and not worth giving up the rotation for. */
static const double DISTINCT_NS = 100;

void nuna_rotate_peers(int rank, int nranks, uint8_t *order)
{
    for (int i = 0; i < nranks - 1; i++)
        order[i] = (uint8_t)((rank + 1 + i) % nranks);
}

/* Half the mean measured round trip, or 0. */
static double measured_ns(const struct nuna_scratch_map *map, int peer)
{
    double sum = 0;
    int count = 0;
    for (int from = 0; from < NUNA_CHIP_DOMAINS_MAX; from++)
        for (int to = 0; to < NUNA_CHIP_DOMAINS_MAX; to++) {
            sum += map->remote_ns[peer][from][to];
            count += map->remote_ns[peer][from][to] != 0;
        }
    return count ? sum / count / 2 : 0;
}

bool nuna_route_peers(const struct nuna_machine *machine, const struct nuna_relays *relays,
                      const struct nuna_scratch_map *map, int rank, uint8_t *order)
{
    int peers = machine->device_count - 1;
    nuna_rotate_peers(rank, peers + 1, order);

    /* Measured and modelled times do not compare, so one missing measurement rules all out. */
    double ns[NUNACOLL_MAX_RANKS];
    bool measured = map != NULL;
    for (int i = 0; i < peers && measured; i++) {
        ns[order[i]] = measured_ns(map, order[i]);
        measured = ns[order[i]] > 0 && relays->holder[rank][order[i]] == order[i];
    }
    double nearest = INFINITY;
    for (int i = 0; i < peers; i++) {
        if (!measured)
            ns[order[i]] = nuna_route_ns(machine, relays, rank, order[i]);
        nearest = fmin(nearest, ns[order[i]]);
    }

    bool changed = false;
    for (int i = 0; i < peers; i++) {
        uint8_t peer = order[i];
        ns[peer] = floor((ns[peer] - nearest) / DISTINCT_NS);
        int at = i;
        for (; at > 0 && ns[order[at - 1]] < ns[peer]; at--)
            order[at] = order[at - 1];
        order[at] = peer;
        changed |= at != i;
    }
    return changed;
}
