/* Where the address picks the port, the only way to choose a path is to choose an address. */
#include <math.h>

#include "routing/routing.h"

/* A smaller gain is within the probe's noise. */
static const double LEAST_GAIN_NS = 4;

/* The chance that the end's block is in this domain. */
static double presence(struct nuna_route_end end, int domain)
{
    return end.domain < 0 ? 1.0 / end.locality->domain_count : end.domain == domain;
}

int nuna_route_address(const uint16_t remote_ns[NUNA_CHIP_DOMAINS_MAX][NUNA_CHIP_DOMAINS_MAX],
                       struct nuna_route_end sender, struct nuna_route_end receiver)
{
    int best = NUNA_UNKNOWN;
    double best_ns = INFINITY;
    double worst_ns = 0;
    for (int page = 0; page < receiver.locality->domain_count; page++) {
        double near = presence(receiver, page);
        double ns = near * receiver.locality->near_ns + (1 - near) * receiver.locality->far_ns;
        for (int from = 0; from < sender.locality->domain_count; from++) {
            double chance = presence(sender, from);
            if (chance > 0 && remote_ns[from][page] == 0)
                return NUNA_UNKNOWN;
            ns += chance * remote_ns[from][page] / 2;
        }
        worst_ns = fmax(worst_ns, ns);
        if (page == receiver.domain)
            ns -= LEAST_GAIN_NS;
        if (ns < best_ns) {
            best = page;
            best_ns = ns;
        }
    }
    return worst_ns - best_ns > LEAST_GAIN_NS ? best : NUNA_UNKNOWN;
}

int nuna_route_facing_domain(const struct nuna_scratch_map *map, int domain, int peer,
                             int peer_domain_count)
{
    const uint16_t *ns = map->remote_ns[peer][domain];
    int nearest = 0;
    int farthest = 0;
    for (int page = 1; page < peer_domain_count; page++) {
        nearest = ns[page] < ns[nearest] ? page : nearest;
        farthest = ns[page] > ns[farthest] ? page : farthest;
    }
    return ns[nearest] && ns[farthest] - ns[nearest] > 2 * LEAST_GAIN_NS ? nearest : NUNA_UNKNOWN;
}

static bool shun_in_domain(const uint16_t *page_ns, double gap_ns, int domain, int8_t *page_domain)
{
    double sum = 0;
    int timed = 0;
    for (int page = 0; page < NUNA_PROBED_PAGES_MAX; page++)
        if (page_domain[page] == domain && page_ns[page]) {
            sum += page_ns[page];
            timed++;
        }
    if (!timed)
        return false;
    /* A far port adds at least one gap between near and far, and noise much less. */
    double limit_ns = sum / timed + gap_ns / 2;
    int slow = 0;
    for (int page = 0; page < NUNA_PROBED_PAGES_MAX; page++)
        slow += page_domain[page] == domain && page_ns[page] > limit_ns;
    if (100 * slow > NUNA_SHUNNED_PERCENT_MAX * timed)
        return false;
    for (int page = 0; page < NUNA_PROBED_PAGES_MAX; page++)
        if (page_domain[page] == domain && page_ns[page] > limit_ns)
            page_domain[page] = NUNA_UNKNOWN;
    return slow > 0;
}

bool nuna_shun_slow_pages(const uint16_t page_ns[NUNA_PROBED_PAGES_MAX],
                          const struct nuna_locality *owner,
                          int8_t page_domain[NUNA_PROBED_PAGES_MAX])
{
    bool any = false;
    for (int domain = 0; domain < owner->domain_count; domain++)
        any |= shun_in_domain(page_ns, owner->far_ns - owner->near_ns, domain, page_domain);
    return any;
}

uint32_t nuna_unshunned_ports(const struct nuna_chip *chip, int domain)
{
    uint32_t near = 0;
    for (int port = 0; port < chip->port_count; port++)
        near |= (uint32_t)(chip->ports[port].domain == domain) << port;
    int far = chip->port_count - __builtin_popcount(near);
    bool few = 100 * far <= NUNA_SHUNNED_PERCENT_MAX * chip->port_count;
    return few ? near : UINT32_MAX >> (32 - chip->port_count);
}
