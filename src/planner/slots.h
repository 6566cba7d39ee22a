/* One rank's slot tables: where each role sends, where it receives, and on which side it runs. */
#ifndef NUNA_PLANNER_SLOTS_H
#define NUNA_PLANNER_SLOTS_H

#include "planner/study.h"

/* Fills the layouts, the control role, the offsets and `routed`. Layout i is pool i. */
nunacoll_result_t nuna_assign_slots(const struct nuna_study *study, struct nuna_schedule *schedule);

#endif
