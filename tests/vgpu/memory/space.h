/* The process's unified address space. Device addresses are reserved on the host without access,
 * so host code that dereferences one faults. */
#ifndef VGPU_MEMORY_SPACE_H
#define VGPU_MEMORY_SPACE_H

#include "memory/physical.h"

enum vgpu_mapping_kind {
    MAP_PLAIN,
    MAP_POOL,
    MAP_FREED, /* by a stream that has not got there yet */
    MAP_MODULE,
    MAP_VMM, /* this and the later kinds do not own their addresses */
    MAP_PINNED,
    MAP_REGISTERED
};
enum { ACCESS_READ = 1, ACCESS_WRITE = 2, ACCESS_BOTH = 3 };

struct vgpu_mapping {
    uint64_t address, bytes;
    enum vgpu_mapping_kind kind;
    struct vgpu_memory *memory; /* NULL for host memory */
    uint64_t offset;            /* into the memory */
    int gpu;                    /* whose context made it */
    uint64_t id;
    uint64_t handle; /* of VMM memory */
    uint8_t access[VGPU_MAX_GPUS];
};

/* Returns 0 if there is no room. Takes the hint if that address is free. */
uint64_t vgpu_space_reserve(uint64_t bytes, uint64_t alignment, uint64_t hint);
void vgpu_space_unreserve(uint64_t address, uint64_t bytes);

/* Holds a reference to the mapping's memory. Returns NULL if it overlaps another mapping. */
struct vgpu_mapping *vgpu_space_map(struct vgpu_mapping mapping);
void vgpu_space_unmap(struct vgpu_mapping *mapping);

struct vgpu_mapping *vgpu_space_find(uint64_t address);

/* The lowest mapping that ends above an address, or NULL. */
struct vgpu_mapping *vgpu_space_next(uint64_t address);

/* Reserves, creates and maps device memory in one step. Returns NULL if there is no room. */
struct vgpu_mapping *vgpu_space_allocate(int gpu, uint64_t bytes, enum vgpu_mapping_kind kind);
void vgpu_space_free(struct vgpu_mapping *mapping);

/* Where the host keeps some bytes of a mapping. */
static inline uint8_t *vgpu_mapping_touch(const struct vgpu_mapping *mapping, uint64_t address,
                                          uint64_t bytes)
{
    if (!mapping->memory)
        return (uint8_t *)address;
    return vgpu_memory_touch(mapping->memory, address - mapping->address + mapping->offset, bytes);
}

static inline bool vgpu_is_multicast(const struct vgpu_mapping *mapping)
{
    return mapping->memory && mapping->memory->header->gpu == VGPU_MULTICAST;
}

#endif
