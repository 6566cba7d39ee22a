/* Where the ranks run. */
#ifndef NUNA_BACKEND_HOST_CORES_H
#define NUNA_BACKEND_HOST_CORES_H

#include "base/exchange.h"
#include "topology/machine.h"

/* Collective. Sets *crowded if this rank and those that may use its CPUs outnumber their CPUs.
 * If there is a `map` and every rank is bound to a core of its own, rank 0 notes in it the
 * round trip of a cache line to one rank in each cache domain. */
nunacoll_result_t nuna_survey_cores(const struct nuna_exchange *exchange,
                                    const struct nuna_device *device, bool *crowded,
                                    struct nuna_scratch_map *map);

/* The device's last-level cache, divided among the ranks that may use it. 0 if unknown. */
size_t nuna_cache_share_bytes(const struct nuna_machine *machine, const struct nuna_device *device);

#endif
