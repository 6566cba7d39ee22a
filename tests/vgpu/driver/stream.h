/* Streams, and the graphs that capture them. */
#ifndef VGPU_DRIVER_STREAM_H
#define VGPU_DRIVER_STREAM_H

#include <pthread.h>

#include "driver/call.h"

struct edge {
    size_t from;
    enum milestone awaited;
};

struct CUgraphNode_st {
    size_t index;
    struct command command;
    CUevent waits_for, records; /* for a marker */
    VECTOR(struct edge) edges;
};

struct graph {
    VECTOR(CUgraphNode) nodes;
    struct work *last_launch; /* of an instance */
};

struct capture {
    CUgraph graph;
    struct stream *origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    uint64_t id;
    bool spoiled;
};

/* The nodes that the next captured one will follow. */
struct frontier {
    VECTOR(CUgraphNode) nodes;
};

struct stream {
    int gpu;
    bool blocking, legacy;
    uint64_t id;
    struct work *last;
    unsigned queue;         /* of the hardware's */
    uint64_t issued;        /* commands */
    struct work *checks[2]; /* the last of the two latest batches of them */
    struct capture *capture;
    struct frontier frontier;
    CUgraphNode last_captured;
};

struct event {
    int gpu;
    bool timed;
    struct work *work;   /* NULL if never recorded */
    uint64_t capture_id; /* 0 unless it was last recorded in a capture */
    struct frontier frontier;
};

#define ENTER_STREAM(handle)                                                                       \
    ENTER(NEEDS_INIT);                                                                             \
    struct stream *stream;                                                                         \
    TRY(stream_find(handle, &stream))

/* stream.c */
CUresult stream_find(CUstream handle, struct stream **stream);
void stream_reset_legacy(int gpu);

/* Makes new work follow a stream's, and by the legacy stream's rules that of others. */
void stream_order(struct stream *stream, struct work *work, enum milestone awaited);

/* Queues or captures a command, and takes over its data. */
CUresult stream_submit(struct stream *stream, struct command command, enum milestone awaited);
CUresult stream_synchronize(struct stream *stream, uint64_t nanoseconds);

/* How long a query waits. Without that, a thread that polls would starve the GPUs. */
enum { QUERY_NS = 100000 };

/* capture.c. Spoiling returns the error. */
CUresult capture_spoil(struct capture *capture, CUresult error);
CUresult capture_allows_legacy_stream(int gpu);
struct capture *capture_with_id(uint64_t id);
bool capture_owns(CUgraph graph);
CUgraphNode capture_add(struct stream *stream, const struct command *command,
                        enum milestone awaited);
void capture_leave(struct stream *stream);
void frontier_join(struct frontier *frontier, const struct frontier *other);

/* graph.c */
CUgraph graph_create(void);
CUgraphNode graph_add_node(struct graph *graph, const struct command *command);

#endif
