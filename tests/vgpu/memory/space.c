#include "memory/space.h"

#include <sys/mman.h>

/* The driver promises no more alignment than this, so small allocations get no more. */
enum { SMALL_ALIGNMENT = 256, CACHE_ENTRIES = 1024 };

static VECTOR(struct vgpu_mapping *) sorted;
static struct vgpu_mapping *cache[CACHE_ENTRIES];

static void *reserve(uint64_t hint, uint64_t bytes)
{
    return mmap((void *)hint, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

uint64_t vgpu_space_reserve(uint64_t bytes, uint64_t alignment, uint64_t hint)
{
    if (bytes >> 46 || alignment >> 46)
        return 0;
    if (hint && hint % alignment == 0) {
        void *start = reserve(hint, bytes);
        if (start == (void *)hint)
            return hint;
        if (start != MAP_FAILED)
            munmap(start, bytes);
    }
    void *start = reserve(0, bytes + alignment);
    if (start == MAP_FAILED)
        return 0;
    uint64_t address = round_up((uint64_t)start, alignment), slack = address - (uint64_t)start;
    if (slack)
        munmap(start, slack);
    munmap((void *)(address + bytes), alignment - slack);
    return address;
}

void vgpu_space_unreserve(uint64_t address, uint64_t bytes)
{
    munmap((void *)address, bytes);
}

static size_t first_ending_above(uint64_t address)
{
    size_t low = 0, high = sorted.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sorted.at[middle]->address + sorted.at[middle]->bytes > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

struct vgpu_mapping *vgpu_space_next(uint64_t address)
{
    size_t index = first_ending_above(address);
    return index < sorted.count ? sorted.at[index] : NULL;
}

struct vgpu_mapping *vgpu_space_find(uint64_t address)
{
    struct vgpu_mapping **cached = &cache[vgpu_hash(address / VGPU_PAGE_BYTES, 0) % CACHE_ENTRIES];
    if (*cached && address - (*cached)->address < (*cached)->bytes)
        return *cached;
    struct vgpu_mapping *next = vgpu_space_next(address);
    return next && next->address <= address ? *cached = next : NULL;
}

struct vgpu_mapping *vgpu_space_map(struct vgpu_mapping mapping)
{
    static uint64_t ids;
    size_t index = first_ending_above(mapping.address);
    if (index < sorted.count && sorted.at[index]->address < mapping.address + mapping.bytes)
        return NULL;
    mapping.id = ++ids;
    if (mapping.memory)
        mapping.memory->references++;
    PUSH(sorted, NULL);
    memmove(sorted.at + index + 1, sorted.at + index,
            (sorted.count - index - 1) * sizeof *sorted.at);
    return sorted.at[index] = vgpu_duplicate(&mapping, sizeof mapping);
}

void vgpu_space_unmap(struct vgpu_mapping *mapping)
{
    size_t index = first_ending_above(mapping->address);
    REMOVE_AT(sorted, index);
    memset(cache, 0, sizeof cache);
    if (mapping->memory)
        vgpu_memory_release(mapping->memory);
    free(mapping);
}

/* Leaves a gap after the end, so that an overrun never lands in a neighbour. */
static uint64_t reserved_bytes(uint64_t bytes)
{
    return round_up(bytes, VGPU_PAGE_BYTES) + VGPU_PAGE_BYTES;
}

struct vgpu_mapping *vgpu_space_allocate(int gpu, uint64_t bytes, enum vgpu_mapping_kind kind)
{
    uint64_t offset = bytes < VGPU_PAGE_BYTES / 2 ? SMALL_ALIGNMENT : 0;
    struct vgpu_memory *memory = vgpu_memory_create(gpu, offset + bytes, false);
    if (!memory)
        return NULL;
    uint64_t start = vgpu_space_reserve(reserved_bytes(bytes), VGPU_PAGE_BYTES, 0);
    struct vgpu_mapping wanted = {start + offset, bytes, kind, memory, offset, .gpu = gpu};
    wanted.access[gpu] = ACCESS_BOTH;
    struct vgpu_mapping *mapping = start ? vgpu_space_map(wanted) : NULL;
    vgpu_memory_release(memory);
    return mapping;
}

void vgpu_space_free(struct vgpu_mapping *mapping)
{
    vgpu_space_unreserve(mapping->address - mapping->offset, reserved_bytes(mapping->bytes));
    vgpu_space_unmap(mapping);
}
