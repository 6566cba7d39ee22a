/* Stream capture, and the calls that it forbids. */
#include "driver/handle.h"
#include "driver/stream.h"

static VECTOR(struct capture *) captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

#define FOR_STREAMS(stream)                                                                        \
    for (size_t cursor = 0; ((stream) = handle_next(HANDLE_STREAM, &cursor));)

CUresult capture_spoil(struct capture *capture, CUresult error)
{
    if (capture)
        capture->spoiled = true;
    return error;
}

struct capture *capture_with_id(uint64_t id)
{
    for (size_t i = 0; i < captures.count; i++)
        if (captures.at[i]->id == id)
            return captures.at[i];
    return NULL;
}

CUresult capture_allows_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED && i < captures.count; i++) {
        struct capture *capture = captures.at[i];
        if (pthread_equal(capture->thread, pthread_self())
                ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                      thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            result = capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

static CUresult spoil_on_gpu(int gpu, bool only_blocking, CUresult error)
{
    CUresult result = CUDA_SUCCESS;
    struct stream *stream;
    if (captures.count)
        FOR_STREAMS(stream)
            if (stream->capture && stream->gpu == gpu && (stream->blocking || !only_blocking))
                result = capture_spoil(stream->capture, error);
    return result;
}

CUresult capture_allows_synchronize(int gpu)
{
    return spoil_on_gpu(gpu, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_allows_legacy_stream(int gpu)
{
    return spoil_on_gpu(gpu, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void frontier_join(struct frontier *frontier, const struct frontier *other)
{
    for (size_t i = 0; i < other->nodes.count; i++) {
        size_t known = 0;
        while (known < frontier->nodes.count && frontier->nodes.at[known] != other->nodes.at[i])
            known++;
        if (known == frontier->nodes.count)
            PUSH(frontier->nodes, other->nodes.at[i]);
    }
}

CUgraphNode capture_add(struct stream *stream, const struct command *command,
                        enum milestone awaited)
{
    CUgraphNode node = graph_add_node(handle_find(HANDLE_GRAPH, stream->capture->graph), command);
    for (size_t i = 0; i < stream->frontier.nodes.count; i++) {
        CUgraphNode before = stream->frontier.nodes.at[i];
        PUSH(node->edges,
             (struct edge){before->index, before == stream->last_captured ? awaited : ENDED});
    }
    stream->frontier.nodes.count = 0;
    PUSH(stream->frontier.nodes, node);
    return stream->last_captured = node;
}

static void detach(struct stream *stream)
{
    stream->capture = NULL;
    stream->frontier.nodes.count = 0;
    stream->last_captured = NULL;
}

static void end_capture(struct capture *capture, bool keep_graph)
{
    struct stream *stream;
    detach(capture->origin);
    FOR_STREAMS(stream)
        if (stream->capture == capture)
            detach(stream);
    if (!keep_graph)
        handle_destroy(HANDLE_GRAPH, capture->graph);
    REMOVE(captures, capture);
    free(capture);
}

void capture_leave(struct stream *stream)
{
    if (stream->capture && stream->capture->origin == stream)
        end_capture(stream->capture, false);
}

static void mark_ancestors(const struct graph *graph, const struct frontier *frontier, bool *marked)
{
    VECTOR(size_t) work = {0};
    for (size_t i = 0; i < frontier->nodes.count; i++)
        PUSH(work, frontier->nodes.at[i]->index);
    while (work.count) {
        const struct CUgraphNode_st *node = graph->nodes.at[work.at[--work.count]];
        for (size_t i = 0; !marked[node->index] && i < node->edges.count; i++)
            PUSH(work, node->edges.at[i].from);
        marked[node->index] = true;
    }
    free(work.at);
}

static bool all_joined(const struct capture *capture)
{
    const struct graph *graph = handle_find(HANDLE_GRAPH, capture->graph);
    bool *marked = vgpu_zeroed(graph->nodes.count), joined = true;
    mark_ancestors(graph, &capture->origin->frontier, marked);
    struct stream *stream;
    FOR_STREAMS(stream)
        if (stream->capture == capture && stream->last_captured)
            joined &= marked[stream->last_captured->index];
    free(marked);
    return joined;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    static uint64_t ids;
    ENTER_STREAM(handle);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(!stream->legacy, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    struct capture capture = {graph_create(), stream, mode, pthread_self(), ++ids, false};
    stream->capture = vgpu_duplicate(&capture, sizeof capture);
    PUSH(captures, stream->capture);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    ENTER_STREAM(handle);
    struct capture *capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    REQUIRE(capture->origin == stream, STREAM_CAPTURE_UNMATCHED);
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(capture->thread, pthread_self()),
            STREAM_CAPTURE_WRONG_THREAD);
    CUresult result = capture->spoiled      ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                      : all_joined(capture) ? CUDA_SUCCESS
                                            : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (graph)
        *graph = result ? NULL : capture->graph;
    end_capture(capture, graph && !result);
    return result;
}

static CUresult capture_status(const struct stream *stream, CUstreamCaptureStatus *status)
{
    REQUIRE(status, INVALID_VALUE);
    const struct stream *other;
    if (stream->legacy && captures.count)
        FOR_STREAMS(other)
            REQUIRE(!other->capture || !other->blocking || other->gpu != stream->gpu,
                    STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture           ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    ENTER_STREAM(handle);
    return capture_status(stream, status);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes,
                                   const CUgraphEdgeData **edges, size_t *count)
{
    static const CUgraphEdgeData plain_edges[1024];
    ENTER_STREAM(handle);
    TRY(capture_status(stream, status));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_SUCCESS;
    REQUIRE(!edges || (nodes && stream->frontier.nodes.count <= COUNT_OF(plain_edges)),
            INVALID_VALUE);
    if (id)
        *id = stream->capture->id;
    if (graph)
        *graph = stream->capture->graph;
    if (nodes)
        *nodes = stream->frontier.nodes.at;
    if (edges)
        *edges = plain_edges;
    if (count)
        *count = stream->frontier.nodes.count;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER(NEEDS_INIT);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

bool capture_owns(CUgraph graph)
{
    for (size_t i = 0; i < captures.count; i++)
        if (captures.at[i]->graph == graph)
            return true;
    return false;
}
