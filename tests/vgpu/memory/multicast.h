/* Multicast objects: which GPUs have joined, and what each has bound, across processes. */
#ifndef VGPU_MEMORY_MULTICAST_H
#define VGPU_MEMORY_MULTICAST_H

#include "memory/physical.h"

struct vgpu_memory *vgpu_multicast_create(unsigned gpus, uint64_t bytes);

/* False if the GPU has joined before, or the group is full. */
bool vgpu_multicast_join(struct vgpu_memory *group, int gpu);
bool vgpu_multicast_has(const struct vgpu_memory *group, int gpu);
bool vgpu_multicast_complete(const struct vgpu_memory *group);

/* False if the memory's GPU has bound any of that range before. */
bool vgpu_multicast_bind(struct vgpu_memory *group, struct vgpu_member member);

/* False unless the GPU has bound exactly this range. */
bool vgpu_multicast_unbind(struct vgpu_memory *group, int gpu, uint64_t offset, uint64_t bytes);

/* Brings group->members up to date with what other processes have bound. */
void vgpu_multicast_refresh(struct vgpu_memory *group);

#endif
