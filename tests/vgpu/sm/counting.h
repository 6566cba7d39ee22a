/* The counters of inspect.h. */
#ifndef VGPU_SM_COUNTING_H
#define VGPU_SM_COUNTING_H

#include "sm/access.h"

void counting_start(vgpu_observer *observer, void *context);
size_t counting_stop(const struct vgpu_counters *const **result);

/* Returns NULL unless counting. */
struct vgpu_counters *counting_add_launch(const struct grid *grid);

/* Returns the hops that lie behind the access's result. */
uint16_t count_access(struct warp *warp, const struct instruction *in, const struct span *span);

#endif
