/* Buffers, streams and graphs, on whichever device the rank has. */
#include <stdlib.h>

#include "tests/support/rig_device.h"

enum { GUARD_BYTES = 256, GUARD_VALUE = 0xa5 };

void rig_sync(struct rig_rank *rank)
{
    rank->seat->device->sync(rank);
    nunacoll_result_t error = NUNACOLL_SUCCESS;
    if (rank->comm)
        RIG_OK(rank, nunacoll_comm_get_async_error(rank->comm, &error));
    RIG_CHECK(rank, error == NUNACOLL_SUCCESS, "%s", nunacoll_last_error(rank->comm));
}

void rig_quiesce(struct rig_rank *rank)
{
    rank->seat->device->sync(rank);
    rig_barrier(rank);
}

void *rig_alloc(struct rig_rank *rank, size_t bytes)
{
    rig_quiesce(rank);
    char *base = rank->seat->device->alloc(rank, bytes + 2 * GUARD_BYTES);
    rig_fill(rank, base, GUARD_VALUE, GUARD_BYTES, rank->stream);
    rig_fill(rank, base + GUARD_BYTES + bytes, GUARD_VALUE, GUARD_BYTES, rank->stream);
    rig_quiesce(rank);
    return base + GUARD_BYTES;
}

static void check_guard(struct rig_rank *rank, const char *guard, const char *where)
{
    unsigned char found[GUARD_BYTES];
    rig_read(rank, found, guard, sizeof found);
    for (int i = 0; i < GUARD_BYTES; i++)
        RIG_CHECK(rank, found[i] == GUARD_VALUE, "guard byte %d %s a buffer was overwritten", i,
                  where);
}

void rig_free(struct rig_rank *rank, void *memory, size_t bytes)
{
    char *base = (char *)memory - GUARD_BYTES;
    rig_quiesce(rank);
    check_guard(rank, base, "before");
    check_guard(rank, base + GUARD_BYTES + bytes, "after");
    rank->seat->device->free(rank, base);
    rig_barrier(rank);
}

void rig_write(struct rig_rank *rank, void *to, const void *from_host, size_t bytes)
{
    rank->seat->device->write(rank, to, from_host, bytes);
}

void rig_read(struct rig_rank *rank, void *to_host, const void *from, size_t bytes)
{
    rank->seat->device->read(rank, to_host, from, bytes);
}

void rig_copy(struct rig_rank *rank, void *to, const void *from, size_t bytes, void *stream)
{
    rank->seat->device->copy(rank, to, from, bytes, stream);
}

void rig_fill(struct rig_rank *rank, void *to, int byte, size_t bytes, void *stream)
{
    rank->seat->device->fill(rank, to, byte, bytes, stream);
}

void rig_delay(struct rig_rank *rank, unsigned microseconds, void *stream)
{
    rank->seat->device->delay(rank, microseconds, stream);
}

struct rig_graph *rig_graph_capture(struct rig_rank *rank, rig_step step, void *argument)
{
    struct rig_graph *graph = malloc(sizeof *graph);
    RIG_CHECK(rank, graph, "out of memory");
    *graph = (struct rig_graph){.step = step, .argument = argument};
    rig_quiesce(rank);
    rank->seat->device->capture(rank, graph);
    rig_quiesce(rank);
    return graph;
}

void rig_graph_replay(struct rig_rank *rank, struct rig_graph *graph)
{
    rank->seat->device->replay(rank, graph);
}

void rig_graph_free(struct rig_rank *rank, struct rig_graph *graph)
{
    rig_quiesce(rank);
    rank->seat->device->discard(rank, graph);
    rig_barrier(rank);
    free(graph);
}
