/* Handles carry a generation, so one that has been destroyed is refused, never followed. */
#ifndef VGPU_DRIVER_HANDLE_H
#define VGPU_DRIVER_HANDLE_H

#include "common/util.h"

enum handle_kind {
    HANDLE_STREAM = 1,
    HANDLE_EVENT,
    HANDLE_MODULE,
    HANDLE_FUNCTION,
    HANDLE_GRAPH,
    HANDLE_GRAPH_EXEC,
    HANDLE_MEMORY,
};

enum { NO_GPU = -1 };

/* The object is destroyed with its handle, and that with its GPU's context. */
void *handle_create(enum handle_kind kind, int gpu, void *object, void (*destroy)(void *object));

/* Returns NULL unless the handle is live and of this kind. */
void *handle_find(enum handle_kind kind, const void *handle);
bool handle_destroy(enum handle_kind kind, const void *handle);
void handle_destroy_all(int gpu);
size_t handle_count(enum handle_kind kind);

/* Walks the live objects of a kind. Begin with a cursor of 0. */
void *handle_next(enum handle_kind kind, size_t *cursor);

#endif
