/* Routing domains on a chip whose ports can be steered. */
#include <math.h>

#include "routing/routing.h"

/* Grows each domain from the first free port, by the free ports nearest to that one. */
static void split_ports(const struct nuna_chip *chip, int count, struct nuna_port_domains *split)
{
    uint32_t taken = 0;
    *split = (struct nuna_port_domains){.count = count};
    for (int domain = 0; domain < count; domain++) {
        struct nuna_site seed = chip->ports[__builtin_ctz(~taken)];
        for (int member = 0; member < chip->port_count / count; member++) {
            int nearest = __builtin_ctz(~taken);
            for (int port = nearest + 1; port < chip->port_count; port++)
                if (!(taken >> port & 1) &&
                    nuna_chip_travel_ns(chip, seed, chip->ports[port]) <
                        nuna_chip_travel_ns(chip, seed, chip->ports[nearest]))
                    nearest = port;
            taken |= 1U << nearest;
            split->ports[domain] |= 1U << nearest;
        }
    }
}

int nuna_route_granularities(const struct nuna_chip *chip,
                             struct nuna_port_domains splits[NUNA_GRANULARITIES_MAX])
{
    int finest = chip->port_mapping == NUNA_PORTS_STEERABLE ? NUNA_ROUTING_DOMAINS_MAX : 1;
    int found = 0;
    for (int count = 1; count <= finest && found < NUNA_GRANULARITIES_MAX; count++)
        if (chip->port_count % count == 0)
            split_ports(chip, count, &splits[found++]);
    return found;
}

uint32_t nuna_route_ports(const struct nuna_chip *chip, const struct nuna_port_domains *split,
                          struct nuna_site from)
{
    int best = 0;
    double best_ns = INFINITY;
    for (int domain = 0; domain < split->count && split->count > 1; domain++) {
        double ns = 0;
        for (uint32_t left = split->ports[domain]; left; left &= left - 1)
            ns += nuna_chip_travel_ns(chip, from, chip->ports[__builtin_ctz(left)]);
        if (ns < best_ns) {
            best = domain;
            best_ns = ns;
        }
    }
    return split->ports[best];
}
