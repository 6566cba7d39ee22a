/* One lock guards all of vgpu. The scheduler's thread holds it while kernels run, and hands it to
 * driver calls between turns. */
#ifndef VGPU_ENGINE_LOCK_H
#define VGPU_ENGINE_LOCK_H

#include <stdint.h>

#define FOREVER UINT64_MAX

void vgpu_lock(void);
void vgpu_unlock(void);

/* Ends the scheduler's nap. */
void vgpu_rouse(void);

/* For the scheduler. */
void vgpu_admit_callers(void);
void vgpu_nap(uint64_t nanoseconds);

/* Starts a detached thread that takes no signals. */
void vgpu_start_thread(void *(*function)(void *), void *argument);

#endif
