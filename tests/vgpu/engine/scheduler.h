/* The one thread that runs all of a process's GPUs, in an order that the seed decides. */
#ifndef VGPU_ENGINE_SCHEDULER_H
#define VGPU_ENGINE_SCHEDULER_H

#include <stdint.h>

void scheduler_start(void);

/* Begins the schedule of the configured seed. */
void scheduler_reseed(void);
uint64_t scheduler_digest(void);

#endif
