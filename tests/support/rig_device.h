/* What the rig needs from each kind of device. */
#ifndef NUNA_TEST_RIG_DEVICE_H
#define NUNA_TEST_RIG_DEVICE_H

#include "tests/support/rig.h"

struct rig_seat {
    const struct rig_device *device;
    struct rig_world *world;
    int index;
    void *staging;
};

struct rig_graph {
    rig_step step;
    void *argument;
    void *executable;
};

struct rig_device {
    void (*describe)(struct rig_platform *platform);
    void (*open)(struct rig_rank *rank);
    void (*close)(struct rig_rank *rank);
    void *(*alloc)(struct rig_rank *rank, size_t bytes);
    void (*free)(struct rig_rank *rank, void *memory);
    void (*write)(struct rig_rank *rank, void *to, const void *from, size_t bytes);
    void (*read)(struct rig_rank *rank, void *to, const void *from, size_t bytes);
    void (*copy)(struct rig_rank *rank, void *to, const void *from, size_t bytes, void *stream);
    void (*fill)(struct rig_rank *rank, void *to, int byte, size_t bytes, void *stream);
    void (*delay)(struct rig_rank *rank, unsigned microseconds, void *stream);
    void (*sync)(struct rig_rank *rank);
    void (*capture)(struct rig_rank *rank, struct rig_graph *graph);
    void (*replay)(struct rig_rank *rank, struct rig_graph *graph);
    void (*discard)(struct rig_rank *rank, struct rig_graph *graph);
};

extern const struct rig_device rig_host_device;
extern const struct rig_device rig_cuda_device;

#endif
