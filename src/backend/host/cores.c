#include "backend/host/cores.h"

#include <math.h>
#include <sched.h>
#include <string.h>

#include "base/log.h"
#include "base/status.h"
#include "topology/host.h"

struct seat {
    cpu_set_t allowed;
    int32_t cpu, core, cache_domain;
};

static bool is_crowded(const struct seat *seats, int nranks, int rank)
{
    cpu_set_t theirs = seats[rank].allowed;
    int rivals = 0;
    for (int other = 0; other < nranks; other++) {
        cpu_set_t both;
        CPU_AND(&both, &seats[rank].allowed, &seats[other].allowed);
        if (CPU_COUNT(&both)) {
            rivals++;
            CPU_OR(&theirs, &theirs, &seats[other].allowed);
        }
    }
    return rivals > CPU_COUNT(&theirs);
}

/* Other ranks move between cores, and no time would hold for them. */
static bool have_own_cores(const struct seat *seats, int nranks)
{
    for (int rank = 0; rank < nranks; rank++) {
        if (seats[rank].core == NUNA_UNKNOWN || seats[rank].cpu < 0)
            return false;
        for (int other = 0; other < rank; other++)
            if (seats[other].core == seats[rank].core)
                return false;
    }
    return true;
}

static void time_cache_domains(const struct seat *seats, int nranks, struct nuna_scratch_map *map)
{
    for (int peer = 1; peer < nranks; peer++) {
        int alike = 1;
        while (seats[alike].cache_domain != seats[peer].cache_domain)
            alike++;
        float ns;
        if (alike < peer)
            map->remote_ns[peer][0][0] = map->remote_ns[alike][0][0];
        else if (nuna_time_cpu_pair(seats[0].cpu, seats[peer].cpu, &ns) == NUNACOLL_SUCCESS)
            map->remote_ns[peer][0][0] = (uint16_t)fminf(2 * ns, UINT16_MAX);
        else
            nuna_info("planning without the time to rank %d: %s", peer, nuna_last_message());
    }
}

nunacoll_result_t nuna_survey_cores(const struct nuna_exchange *exchange,
                                    const struct nuna_device *device, bool *crowded,
                                    struct nuna_scratch_map *map)
{
    struct seat mine, seats[NUNACOLL_MAX_RANKS];
    memset(&mine, 0, sizeof mine);
    mine.cpu = sched_getcpu();
    mine.core = device->core;
    mine.cache_domain = device->cache_domain;
    /* This fails only on a host with more CPUs than a set holds, which is not crowded. */
    if (sched_getaffinity(0, sizeof mine.allowed, &mine.allowed) != 0)
        CPU_ZERO(&mine.allowed);
    NUNA_TRY(exchange->all_gather(exchange->context, &mine, seats, sizeof mine));
    *crowded = is_crowded(seats, exchange->nranks, exchange->rank);
    if (map && exchange->rank == 0 && have_own_cores(seats, exchange->nranks))
        time_cache_domains(seats, exchange->nranks, map);
    return NUNACOLL_SUCCESS;
}

size_t nuna_cache_share_bytes(const struct nuna_machine *machine, const struct nuna_device *device)
{
    int sharers = 0;
    for (int rank = 0; rank < machine->device_count; rank++)
        sharers += machine->devices[rank].cache_domain == device->cache_domain;
    return device->cache_bytes / (sharers ? sharers : 1);
}
