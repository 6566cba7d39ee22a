#include "engine/transfer.h"

#include "memory/space.h"

static uint64_t bytes_left(const struct vgpu_mapping *mapping, uint64_t address)
{
    return mapping ? mapping->address + mapping->bytes - address : UINT64_MAX;
}

/* The driver copies between plain allocations without peer access, by way of the host. */
bool transfer_reaches(int gpu, uint64_t address, uint64_t bytes, unsigned access)
{
    while (bytes) {
        const struct vgpu_mapping *mapping = vgpu_space_find(address);
        if (!mapping || vgpu_is_multicast(mapping))
            return false;
        if (mapping->kind != MAP_VMM)
            return bytes <= bytes_left(mapping, address);
        if (access & ~(mapping->access[gpu] | mapping->access[mapping->memory->header->gpu]))
            return false;
        uint64_t step = MIN(bytes, bytes_left(mapping, address));
        address += step;
        bytes -= step;
    }
    return true;
}

static uint8_t *locate(const struct vgpu_mapping *mapping, uint64_t address, uint64_t bytes)
{
    return mapping ? vgpu_mapping_touch(mapping, address, bytes) : (uint8_t *)address;
}

bool transfer_run(const struct command *command)
{
    bool copies = command->kind == COPY;
    unsigned pageable = copies ? command->memory.pattern : PAGEABLE_FROM;
    uint64_t to = command->memory.to;
    uint64_t from = command->data ? (uint64_t)command->data : command->memory.from;
    for (uint64_t left = command->memory.bytes, step; left;
         left -= step, to += step, from += step) {
        const struct vgpu_mapping *target = pageable & PAGEABLE_TO ? NULL : vgpu_space_find(to);
        const struct vgpu_mapping *source = pageable & PAGEABLE_FROM ? NULL : vgpu_space_find(from);
        if ((!target && !(pageable & PAGEABLE_TO)) || (!source && !(pageable & PAGEABLE_FROM)))
            return false;
        step = MIN(left, MIN(bytes_left(target, to), bytes_left(source, from)));
        if (copies)
            memmove(locate(target, to, step), locate(source, from, step), step);
        else if (target->memory)
            vgpu_memory_fill(target->memory, to - target->address + target->offset, step,
                             command->memory.pattern);
        else
            vgpu_fill_bytes((uint8_t *)to, step, command->memory.pattern);
    }
    return true;
}
