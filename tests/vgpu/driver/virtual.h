/* Handles to physical memory and multicast objects. */
#ifndef VGPU_DRIVER_VIRTUAL_H
#define VGPU_DRIVER_VIRTUAL_H

#include "driver/call.h"

/* Takes over a reference to the memory. */
CUmemGenericAllocationHandle memory_handle(struct vgpu_memory *memory);
struct vgpu_memory *memory_of(CUmemGenericAllocationHandle handle);

/* Blocks, as the driver does, until all of a multicast object's GPUs have joined. */
void await_full_group(struct vgpu_memory *group);

size_t reservation_count(void);

static inline bool is_whole_pages(uint64_t bytes)
{
    return bytes % VGPU_PAGE_BYTES == 0;
}

static inline bool fits_within(uint64_t offset, uint64_t bytes, uint64_t total)
{
    return bytes > 0 && offset <= total && bytes <= total - offset;
}

#endif
