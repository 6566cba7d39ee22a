/* Where each mailbox lies in the scratch of CPU ranks. */
#ifndef NUNA_PLANNER_HOST_SLOTS_H
#define NUNA_PLANNER_HOST_SLOTS_H

#include "planner/planner.h"

/* Whether both ranks are known to be on one NUMA node. */
static inline bool nuna_host_are_neighbours(const struct nuna_machine *machine, int a, int b)
{
    int node = machine->devices[a].numa_node;
    return node != NUNA_UNKNOWN && node == machine->devices[b].numa_node;
}

/* Ranks that must take turns on each CPU; 1 if none must. */
static inline int nuna_host_ranks_per_cpu(const struct nuna_machine *machine)
{
    int cpus = machine->devices[0].host_cores;
    return cpus > 0 ? (machine->device_count + cpus - 1) / cpus : 1;
}

uint64_t nuna_host_slots_bytes(const struct nuna_machine *machine,
                               const struct nuna_settings *settings);

/* Fills the sizes, offsets, control slots and layouts of a schedule whose rank is set. */
nunacoll_result_t nuna_host_slots_place(const struct nuna_plan_request *request,
                                        struct nuna_schedule *schedule);

#endif
