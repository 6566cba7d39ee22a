#include "planner/study.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "planner/walk.h"

/* All peers behind a switch share a rank's links to it, and so do all peers over PCIe. */
static double busiest_link_ns(const struct nuna_machine *machine, int from, const int *flows)
{
    double busiest = 0;
    double switched = 0;
    double pcie = 0;
    for (int to = 0; to < machine->device_count; to++) {
        double ns = flows[to] / nuna_link_gbs(machine, from, to);
        enum nuna_link_kind kind = nuna_machine_link(machine, from, to).kind;
        if (kind == NUNA_LINK_SWITCHED)
            switched += ns;
        else if (kind == NUNA_LINK_PCIE || kind == NUNA_LINK_UNSTATED)
            pcie += ns;
        else
            busiest = fmax(busiest, ns);
    }
    return fmax(busiest, fmax(switched, pcie));
}

static void survey_fabric(struct nuna_study *study)
{
    const struct nuna_machine *machine = study->request.machine;
    struct nuna_fabric *fabric = &study->fabric;
    int nranks = study->nranks;
    int flows[NUNACOLL_MAX_RANKS][NUNACOLL_MAX_RANKS] = {{0}};
    for (int sender = 0; sender < nranks; sender++)
        for (int receiver = 0; receiver < nranks; receiver++) {
            if (sender == receiver)
                continue;
            int holder = study->relays.holder[sender][receiver];
            flows[sender][holder]++;
            flows[holder][receiver] += holder != receiver;
            double ns = nuna_route_ns(machine, &study->relays, sender, receiver);
            fabric->worst_ns = fmax(fabric->worst_ns, ns);
            fabric->mean_ns += ns / (nranks * (nranks - 1));
        }
    for (int from = 0; from < nranks && nranks > 1; from++)
        fabric->ns_per_byte =
            fmax(fabric->ns_per_byte, busiest_link_ns(machine, from, flows[from]) / (nranks - 1));
}

static void measure_chip(const struct nuna_chip *chip, struct nuna_distances *distances)
{
    for (int sm = 0; sm < chip->sm_count; sm++) {
        struct nuna_site site = chip->sms[sm];
        bool repeats = sm > 0 && memcmp(&site, &chip->sms[sm - 1], sizeof site) == 0;
        for (int port = 0; port < chip->port_count; port++)
            distances->sm_port[sm][port] =
                repeats ? distances->sm_port[sm - 1][port]
                        : (float)nuna_chip_travel_ns(chip, site, chip->ports[port]);
        for (int stack = 0; stack < chip->stack_count; stack++)
            distances->sm_stack[sm][stack] =
                repeats ? distances->sm_stack[sm - 1][stack]
                        : (float)nuna_chip_travel_ns(chip, site, chip->stacks[stack]);
    }
    for (int port = 0; port < chip->port_count; port++)
        for (int stack = 0; stack < chip->stack_count; stack++)
            distances->port_stack[port][stack] =
                (float)nuna_chip_travel_ns(chip, chip->ports[port], chip->stacks[stack]);
}

static void predict_round_trips(const struct nuna_chip *chip, double link_ns,
                                struct nuna_distances *distances)
{
    double out[NUNA_CHIP_DOMAINS_MAX] = {0};
    double in[NUNA_CHIP_DOMAINS_MAX] = {0};
    int stacks[NUNA_CHIP_DOMAINS_MAX] = {0};
    for (int sm = 0; sm < chip->sm_count; sm++)
        for (int port = 0; port < chip->port_count; port++)
            out[chip->sms[sm].domain] += distances->sm_port[sm][port] / chip->port_count /
                                         chip->domains[chip->sms[sm].domain].sm_count;
    for (int stack = 0; stack < chip->stack_count; stack++) {
        int domain = chip->stacks[stack].domain;
        if (domain < 0)
            continue;
        stacks[domain]++;
        for (int port = 0; port < chip->port_count; port++)
            in[domain] += distances->port_stack[port][stack] / chip->port_count;
    }
    for (int from = 0; from < chip->domain_count; from++)
        for (int to = 0; to < chip->domain_count; to++)
            if (stacks[to])
                distances->remote_ns[from][to] =
                    (uint16_t)fmin(UINT16_MAX, chip->sm_ns.value + chip->memory_ns.value +
                                                   2 * (out[from] + link_ns + in[to] / stacks[to]));
}

/* Where every domain has ports of its own, each rank settles opposite the ranks before it. */
static void choose_sides(struct nuna_study *study)
{
    const struct nuna_plan_request *request = &study->request;
    for (int rank = 0; rank < study->nranks; rank++) {
        int domain_count = request->machine->devices[rank].locality.domain_count;
        int facing = NUNA_UNKNOWN;
        for (int other = 0; other < rank && facing < 0 && request->routing && request->maps;
             other++)
            facing = nuna_route_facing_domain(&request->maps[other], study->sides[other].home, rank,
                                              domain_count);
        nuna_find_sides(request->machine, rank, facing, &study->sides[rank]);
        struct nuna_sides alone;
        nuna_find_sides(request->machine, rank, NUNA_UNKNOWN, &alone);
        study->sides_face |= request->placement && alone.home != study->sides[rank].home;
    }
}

static nunacoll_result_t fill_study(struct nuna_study *study)
{
    const struct nuna_machine *machine = study->request.machine;
    const struct nuna_chip *chip = &machine->chip;
    NUNA_TRY(nuna_route_relays(machine, &study->relays));
    if (chip->sm_count < 1 || chip->stack_count < 1 || chip->port_count < 1)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "%s does not describe a GPU's chip",
                         machine->name);
    NUNA_TRY(
        nuna_divide_scratch(machine, study->request.settings, &study->relays, &study->scratch));
    study->nranks = machine->device_count;
    study->steerable = chip->port_mapping == NUNA_PORTS_STEERABLE;
    study->multicast = machine->multicast && study->request.settings->multicast != NUNA_OFF &&
                       study->nranks > 1 && !study->relays.relayed_pairs &&
                       !nuna_machine_count_pairs(machine, NUNA_LINK_SAME_DEVICE);
    choose_sides(study);
    study->split_count = nuna_route_granularities(chip, study->splits);
    survey_fabric(study);
    measure_chip(chip, &study->distances);
    predict_round_trips(chip, study->fabric.mean_ns, &study->distances);
    return nuna_walks_open(chip, &study->walks);
}

nunacoll_result_t nuna_study_open(const struct nuna_plan_request *request,
                                  struct nuna_study **study)
{
    *study = calloc(1, sizeof **study);
    if (!*study)
        return nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory while planning");
    (*study)->request = *request;
    nunacoll_result_t result = fill_study(*study);
    if (result != NUNACOLL_SUCCESS) {
        nuna_study_close(*study);
        *study = NULL;
    }
    return result;
}

void nuna_study_close(struct nuna_study *study)
{
    if (study)
        free(study->walks);
    free(study);
}

double nuna_study_role_bytes(const struct nuna_study *study, enum nuna_pool_id pool)
{
    if (pool == NUNA_POOLS)
        return nuna_sm_window_bytes(&study->request.machine->chip);
    return (double)study->scratch.pools[pool].stretch.unit_bytes * fmax(1, study->nranks - 1);
}
