/* The host as a machine of cores. */
#ifndef NUNA_TOPOLOGY_HOST_H
#define NUNA_TOPOLOGY_HOST_H

#include "topology/machine.h"

/* One device for each core that the process may use. With `timed`, each link gets the time that a
 * cache line takes between its two cores. */
nunacoll_result_t nuna_host_machine(bool timed, struct nuna_machine **machine);

/* Bounces a cache line between two logical CPUs, and gives the one-way time. */
nunacoll_result_t nuna_time_cpu_pair(int first_cpu, int second_cpu, float *ns);

#endif
