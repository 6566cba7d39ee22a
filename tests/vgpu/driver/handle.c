#include "driver/handle.h"

struct slot {
    enum handle_kind kind; /* 0 if free */
    int gpu;
    uint32_t generation;
    void *object;
    void (*destroy)(void *object);
};

static VECTOR(struct slot) slots;
static VECTOR(uint32_t) spare;

void *handle_create(enum handle_kind kind, int gpu, void *object, void (*destroy)(void *object))
{
    if (!spare.count) {
        PUSH(spare, slots.count);
        PUSH(slots, (struct slot){0});
    }
    uint64_t index = spare.at[--spare.count];
    struct slot *slot = &slots.at[index];
    *slot = (struct slot){kind, gpu, slot->generation + 1, object, destroy};
    return (void *)((uint64_t)slot->generation << 32 | index << 4);
}

static struct slot *slot_of(enum handle_kind kind, const void *handle)
{
    uint32_t index = (uint32_t)(uintptr_t)handle >> 4;
    bool live = index < slots.count && slots.at[index].kind == kind &&
                slots.at[index].generation == (uintptr_t)handle >> 32;
    return live ? &slots.at[index] : NULL;
}

void *handle_find(enum handle_kind kind, const void *handle)
{
    const struct slot *slot = slot_of(kind, handle);
    return slot ? slot->object : NULL;
}

static void destroy_slot(struct slot *slot)
{
    slot->kind = 0;
    PUSH(spare, slot - slots.at);
    slot->destroy(slot->object);
}

bool handle_destroy(enum handle_kind kind, const void *handle)
{
    struct slot *slot = slot_of(kind, handle);
    if (slot)
        destroy_slot(slot);
    return slot;
}

void handle_destroy_all(int gpu)
{
    for (size_t i = 0; i < slots.count; i++)
        if (slots.at[i].kind && slots.at[i].gpu == gpu)
            destroy_slot(&slots.at[i]);
}

void *handle_next(enum handle_kind kind, size_t *cursor)
{
    while (*cursor < slots.count)
        if (slots.at[(*cursor)++].kind == kind)
            return slots.at[*cursor - 1].object;
    return NULL;
}

size_t handle_count(enum handle_kind kind)
{
    size_t count = 0;
    for (size_t cursor = 0; handle_next(kind, &cursor);)
        count++;
    return count;
}
