/* Windowed calls that work in the peers' windows. The first barrier shows that all inputs are ready
 * and that the ranks agree on the offsets; the last, that nobody still uses this rank's buffers. */
#include "kernels/cpu/algorithms.h"

static char *in_window(struct nuna_window_span span, int rank)
{
    const struct nuna_cpu_window *window = span.window->mapping;
    return window->base[rank] + span.offset;
}

static void reduce_range(const struct nuna_cpu_channel *channel, const struct nuna_call *call,
                         char *out, struct nuna_cpu_range range)
{
    int nranks = channel->peer_count + 1;
    const char *inputs[NUNACOLL_MAX_RANKS];
    for (int rank = 0; rank < nranks; rank++)
        inputs[rank] = in_window(call->send_span, rank) + range.at;
    channel->arithmetic->reduce[call->type][call->op](out, NULL, inputs, nranks, range.bytes);
}

/* Only its owner reads a piece of the inputs, so the result may overwrite it. */
static bool all_reduce(struct nuna_cpu_channel *channel, const struct nuna_call *call, size_t bytes)
{
    int nranks = channel->peer_count + 1;
    struct nuna_cpu_range whole = {0, bytes};
    struct nuna_cpu_range piece = nuna_cpu_piece(whole, channel->rank, nranks);
    reduce_range(channel, call, (char *)call->recv + piece.at, piece);
    if (!nuna_cpu_barrier(channel))
        return false;
    NUNA_EACH_PEER (peer, channel) {
        piece = nuna_cpu_piece(whole, peer->rank, nranks);
        nuna_cpu_output_copier(channel, bytes)((char *)call->recv + piece.at,
                                               in_window(call->recv_span, peer->rank) + piece.at,
                                               piece.bytes);
    }
    return true;
}

static void pull_part(const struct nuna_cpu_channel *channel, const struct nuna_call *call,
                      size_t bytes, int rank)
{
    bool in_place = call->send_span.window == call->recv_span.window &&
                    call->send_span.offset == call->recv_span.offset;
    size_t part = call->collective == NUNACOLL_ALL_TO_ALL ? channel->rank : in_place ? rank : 0;
    if (!in_place || rank != channel->rank)
        nuna_cpu_output_copier(channel, (channel->peer_count + 1) * bytes)(
            (char *)call->recv + rank * bytes, in_window(call->send_span, rank) + part * bytes,
            bytes);
}

/* The race detector cannot follow fences, and says so. These order only a failed call's accesses.
 */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__) && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wtsan"
#endif

/* A rank that fails here gives its buffers back to the caller while a slow peer may be reading
 * them. It takes its stamps back first, so that the peer cannot succeed with what it read. */
static bool finish(struct nuna_cpu_channel *channel)
{
    atomic_thread_fence(memory_order_acquire);
    if (nuna_cpu_barrier(channel))
        return true;
    NUNA_EACH_PEER (peer, channel) {
        struct nuna_cpu_line *header = (void *)nuna_cpu_outbox(channel, &peer->header);
        atomic_store_explicit(&header->stamp, 0, memory_order_relaxed);
    }
    atomic_thread_fence(memory_order_release);
    return false;
}

bool nuna_cpu_zero_copy(struct nuna_cpu_channel *channel, const struct nuna_plan *plan,
                        const struct nuna_call *call, size_t bytes)
{
    (void)plan;
    if (!nuna_cpu_barrier(channel))
        return false;
    if (call->collective == NUNACOLL_ALL_REDUCE) {
        if (!all_reduce(channel, call, bytes))
            return false;
    } else if (call->collective == NUNACOLL_REDUCE_SCATTER) {
        reduce_range(channel, call, call->recv,
                     (struct nuna_cpu_range){channel->rank * bytes, bytes});
    } else {
        NUNA_EACH_PEER (peer, channel)
            pull_part(channel, call, bytes, peer->rank);
        pull_part(channel, call, bytes, channel->rank);
    }
    return finish(channel);
}
