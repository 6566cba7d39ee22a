#include "planner/footprint.h"

#include <string.h>

/* All stacks if the domain is unknown or has none. */
static uint32_t stacks_in(const struct nuna_chip *chip, int domain)
{
    uint32_t stacks = 0;
    for (int stack = 0; stack < chip->stack_count; stack++)
        stacks |= (uint32_t)(domain >= 0 && chip->stacks[stack].domain == domain) << stack;
    return stacks ? stacks : UINT32_MAX >> (32 - chip->stack_count);
}

static enum nuna_paging paging_of(const struct nuna_study *study, enum nuna_pool_id pool)
{
    return pool == NUNA_POOLS ? NUNA_PAGES_SPREAD : study->scratch.pools[pool].paging;
}

static bool routes_by_address(const struct nuna_study *study, enum nuna_pool_id pool)
{
    return paging_of(study, pool) == NUNA_PAGES_CHOSEN && study->request.routing &&
           !study->steerable;
}

/* Spreads a share of the blocks evenly over one domain's SMs, or over all. */
static void spread(const struct nuna_study *study, struct nuna_arrangement arrangement, int domain,
                   double share, int page_domain, struct nuna_footprint *footprint)
{
    const struct nuna_chip *chip = &study->request.machine->chip;
    uint32_t stacks = stacks_in(chip, page_domain);
    uint32_t reachable = routes_by_address(study, arrangement.pool)
                             ? nuna_unshunned_ports(chip, page_domain)
                             : UINT32_MAX;
    struct nuna_source *last = NULL;
    for (int sm = 0; sm < chip->sm_count; sm++) {
        struct nuna_site site = chip->sms[sm];
        if (domain >= 0 && site.domain != domain)
            continue;
        if (!last || memcmp(&site, &chip->sms[last->sm], sizeof site) != 0) {
            last = &footprint->sources[footprint->source_count++];
            uint32_t ports = nuna_route_ports(chip, &study->splits[arrangement.split], site);
            *last = (struct nuna_source){.sm = sm, .ports = ports & reachable, .stacks = stacks};
        }
        last->share += share / (domain >= 0 ? chip->domains[domain].sm_count : chip->sm_count);
    }
}

/* As the slot tables choose it, for a role in `domain` on both ends. */
static int page_domain_of(const struct nuna_study *study, enum nuna_pool_id pool, int domain)
{
    if (routes_by_address(study, pool)) {
        struct nuna_route_end end = {&study->request.machine->devices[0].locality, domain};
        int routed = nuna_route_address(study->distances.remote_ns, end, end);
        if (routed >= 0)
            return routed;
    }
    return paging_of(study, pool) == NUNA_PAGES_SPREAD ? NUNA_UNKNOWN : domain;
}

static void place_by_side(const struct nuna_study *study, struct nuna_arrangement arrangement,
                          struct nuna_footprint *footprint)
{
    const struct nuna_chip *chip = &study->request.machine->chip;
    const struct nuna_sides *sides = &study->sides[0];
    uint32_t role_count = arrangement.role_count;
    int8_t domains[NUNA_MAX_ROLES];
    nuna_deal_roles(chip, sides, nuna_study_role_bytes(study, arrangement.pool), role_count,
                    domains);
    struct nuna_claim claim;
    nuna_claim_by_side(sides, domains, role_count, &claim);
    footprint->block_count = claim.block_count;

    double home_share = 0;
    for (uint32_t role = 0; role < role_count; role++)
        home_share += domains[role] == sides->home;
    home_share /= role_count;
    /* Matched slots are in any domain, as each rank's pages happen to fall, and a claim can tell
     * only two apart. */
    bool matched = paging_of(study, arrangement.pool) == NUNA_PAGES_MATCHED;
    if (matched && sides->domain_count > 2) {
        spread(study, arrangement, NUNA_UNKNOWN, 1, NUNA_UNKNOWN, footprint);
        return;
    }
    if (matched)
        home_share = 0.5;
    if (home_share > 0)
        spread(study, arrangement, sides->home, home_share,
               page_domain_of(study, arrangement.pool, sides->home), footprint);
    if (home_share < 1)
        spread(study, arrangement, sides->domain_count > 2 ? NUNA_UNKNOWN : sides->away,
               1 - home_share, page_domain_of(study, arrangement.pool, sides->away), footprint);
}

static void place_by_site(const struct nuna_study *study, struct nuna_arrangement arrangement,
                          struct nuna_footprint *footprint)
{
    const struct nuna_chip *chip = &study->request.machine->chip;
    const struct nuna_port_domains *split = &study->splits[arrangement.split];
    struct nuna_pin pins[NUNA_MAX_ROLES];
    nuna_pin_roles(chip, split->ports, split->count, nuna_study_role_bytes(study, arrangement.pool),
                   arrangement.role_count, pins);
    for (uint32_t role = 0; role < arrangement.role_count; role++) {
        /* Zero copy works on the caller's memory, which lies where it lies. */
        bool placed = pins[role].stack >= 0 && arrangement.pool != NUNA_POOLS;
        footprint->sources[footprint->source_count++] = (struct nuna_source){
            .sm = pins[role].sm,
            .share = 1.0 / arrangement.role_count,
            .ports = split->ports[pins[role].domain],
            .stacks = placed ? 1U << pins[role].stack : stacks_in(chip, NUNA_UNKNOWN),
        };
    }
}

void nuna_find_footprint(const struct nuna_study *study, struct nuna_arrangement arrangement,
                         struct nuna_footprint *footprint)
{
    const struct nuna_chip *chip = &study->request.machine->chip;
    const struct nuna_sides *sides = &study->sides[0];
    bool has_sides = sides->home != sides->away && sides->domain_count == chip->domain_count;
    footprint->source_count = 0;
    footprint->block_count = arrangement.role_count + 1;
    if (arrangement.pinned && study->steerable)
        place_by_site(study, arrangement, footprint);
    else if (arrangement.pinned && has_sides)
        place_by_side(study, arrangement, footprint);
    else
        spread(study, arrangement, NUNA_UNKNOWN, 1,
               page_domain_of(study, arrangement.pool, NUNA_UNKNOWN), footprint);
}
