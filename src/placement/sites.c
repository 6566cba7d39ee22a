/* Pinning roles to single SMs and stacks. */
#include <math.h>

#include "placement/placement.h"

/* The farthest port sets the time, and the mean only breaks ties. */
static double distance_ns(const struct nuna_chip *chip, struct nuna_site site, uint32_t ports)
{
    double worst = 0;
    double sum = 0;
    for (uint32_t left = ports; left; left &= left - 1) {
        double ns = nuna_chip_travel_ns(chip, site, chip->ports[__builtin_ctz(left)]);
        worst = ns > worst ? ns : worst;
        sum += ns;
    }
    return worst + sum / (1024.0 * NUNA_PORTS_MAX);
}

/* With more roles than SMs, the rest double up on the first. */
static int nearest_free_sm(const struct nuna_chip *chip, const bool *taken, uint32_t ports)
{
    int best = 0;
    double best_ns = INFINITY;
    for (int sm = 0; sm < chip->sm_count; sm++) {
        struct nuna_site site = chip->sms[sm];
        bool seen = sm > 0 && !taken[sm - 1] && site.x == chip->sms[sm - 1].x &&
                    site.y == chip->sms[sm - 1].y;
        double ns = taken[sm] || seen ? INFINITY : distance_ns(chip, site, ports);
        if (ns < best_ns) {
            best = sm;
            best_ns = ns;
        }
    }
    return best;
}

void nuna_pin_roles(const struct nuna_chip *chip, const uint32_t *domain_ports, int domain_count,
                    double role_bytes, uint32_t role_count, struct nuna_pin *pins)
{
    bool taken[NUNA_SM_IDS_MAX] = {false};
    double capacity = nuna_stack_capacity(chip, role_bytes);
    int used[NUNA_STACKS_MAX] = {0};
    for (uint32_t role = 0; role < role_count; role++) {
        struct nuna_pin *pin = &pins[role];
        pin->domain = (int)role % domain_count;
        pin->sm = nearest_free_sm(chip, taken, domain_ports[pin->domain]);
        pin->stack = NUNA_UNKNOWN;
        taken[pin->sm] = true;
        double best_ns = INFINITY;
        for (int stack = 0; stack < chip->stack_count; stack++) {
            /* Data comes in from the ports, and is then polled from the SM. */
            double ns = distance_ns(chip, chip->stacks[stack], domain_ports[pin->domain]) +
                        2 * nuna_chip_travel_ns(chip, chip->sms[pin->sm], chip->stacks[stack]);
            if (used[stack] + 1 <= capacity && ns < best_ns) {
                pin->stack = stack;
                best_ns = ns;
            }
        }
        if (pin->stack >= 0)
            used[pin->stack]++;
    }
}
