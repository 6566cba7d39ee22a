/* Plans for machines of CPU devices. nuna_scratch_bytes and nuna_schedule_make hand over to these.
 */
#ifndef NUNA_PLANNER_HOST_H
#define NUNA_PLANNER_HOST_H

#include "planner/planner.h"

/* As nuna_scratch_bytes. */
nunacoll_result_t nuna_host_scratch_bytes(const struct nuna_machine *machine,
                                          const struct nuna_settings *settings, uint64_t *bytes);

/* Fills all of a zeroed schedule. Each `paths` and `plans` pointer that it sets is a calloc of its
 * own, which nuna_schedule_free releases, after a failure too. */
nunacoll_result_t nuna_host_schedule_fill(const struct nuna_plan_request *request, int rank,
                                          struct nuna_schedule *schedule);

#endif
