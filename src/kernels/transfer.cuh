/* The moves that algorithms are made of. In all of them a vector at a given place in a chunk
 * belongs to the same thread, so in-place calls need no barrier between reading and writing. */
#pragma once

#include "kernels/buffers.cuh"
#include "kernels/frame.cuh"
#include "kernels/reducers.cuh"
#include "kernels/wires.cuh"

namespace nuna
{

/* A buffer with one part for each rank. Parts are cut short at `end`. */
struct Parts {
    uint64_t stride;
    uint64_t end = UINT64_MAX;

    NUNA_INLINE Chunk of(uint32_t rank, Chunk chunk) const
    {
        chunk.offset += rank * stride;
        uint64_t room = chunk.offset < end ? end - chunk.offset : 0;
        chunk.bytes = static_cast<uint32_t>(min(room, uint64_t{chunk.bytes}));
        return chunk;
    }
};

/* Runs stage(number, chunk) for each stage of each chunk of `bytes` from `begin`. Every rank takes
 * the same steps, and on a wire that lags, a step holds different stages of different chunks. */
template <class Wire, uint32_t Stages, class Stage>
NUNA_INLINE void run_pipeline(Block &block, uint64_t begin, uint64_t bytes, Stage stage)
{
    const uint64_t size = block.args.chunk_bytes;
    const uint64_t end = bytes + (Stages - 1) * Wire::lag * size;
    uint64_t step = 0;
    do {
#pragma unroll
        for (uint32_t number = 0; number < Stages; number++) {
            uint64_t index = step - number * Wire::lag;
            if (step >= number * Wire::lag && index * size < bytes)
                stage(number, Chunk{begin + index * size,
                                    static_cast<uint32_t>(min(size, bytes - index * size)),
                                    static_cast<uint32_t>(index)});
        }
    } while (++step * size < end && finish_step(block, step));
}

/* ---- Sending ---- */

template <class Wire> NUNA_INLINE bool multicasts(const Block &block)
{
    return Wire::multicasts && block.args.to_multicast;
}

/* A multicast store reaches its sender too. Where slots are reset, that copy must be taken. */
template <class Wire> NUNA_INLINE bool hears_echo(const Block &block)
{
    return Wire::resets && block.args.to_multicast;
}

/* Sends every peer those of the thread's next Depth vectors, from `at`, that lie below `bytes`. */
template <class Wire, int Depth>
NUNA_INLINE void push_to_all(const Block &block, const Wire &wire, uint32_t at, uint32_t bytes,
                             const Vector (&data)[Depth])
{
    const Args &args = block.args;
    auto each_vector = [&](auto send) {
        if (block.failed())
            return;
#pragma unroll
        for (int i = 0; i < Depth && at + i * block.stride < bytes; i++)
            send(wire.area + at + i * block.stride, Wire::encode(data[i]));
    };
    if (multicasts<Wire>(block)) {
        Address all = Block::inbox(block.lanes, args.rank) + args.to_multicast;
        each_vector([&](uint32_t place, Vector v) { ptx::store_multicast(all + place, v); });
        return;
    }
    const uint32_t peers = args.nranks - 1;
#pragma unroll 1
    for (uint32_t first = 0; first < peers; first += batch) {
        Address slots[batch];
#pragma unroll
        for (int k = 0; k < batch; k++)
            slots[k] = Block::outbox(block.lanes, args.order[min(first + k, peers)]);
        each_vector([&](uint32_t place, Vector v) {
#pragma unroll
            for (int k = 0; k < batch; k++)
                if (first + k < peers)
                    wire.put(slots[k] + place, v);
        });
    }
}

/* Calls use(at, vectors) with the thread's vectors of `bytes` at `from`, Depth at a time. */
template <class Access, int Depth, class Use>
NUNA_INLINE void for_each_load(const Block &block, Address from, uint32_t bytes, Use use)
{
#pragma unroll 1
    for (uint32_t at = threadIdx.x * vector_bytes; at < bytes; at += Depth * block.stride) {
        Vector data[Depth] = {};
#pragma unroll
        for (int i = 0; i < Depth; i++) {
            uint32_t place = at + i * block.stride;
            if (place < bytes)
                data[i] = Access::load(from + place, bytes - place, block.user_policy);
        }
        use(at, data);
    }
}

/* Sends all peers the same chunk of the input. */
template <class Wire, class Access> NUNA_INLINE void spread(const Block &block, Chunk chunk)
{
    Wire wire(block, chunk, 0);
    for_each_load<Access, Wire::send_depth>(
        block, block.args.send + chunk.offset, chunk.bytes,
        [&](uint32_t at, auto &data) { push_to_all(block, wire, at, chunk.bytes, data); });
    stopwatch::lap(block.args, NUNA_SENDING);
}

/* One vector of one rank's part. */
struct Item {
    uint32_t rank;
    uint32_t at;     /* in the chunk */
    uint32_t room;   /* 0 if there is no such vector */
    uint64_t offset; /* in the buffer */
};

/* Calls use(items) with the thread's vectors of the parts of `count` ranks from order[first], a
 * batch at a time. With few ranks, a batch holds several vectors of each. */
template <class Use>
NUNA_INLINE void for_each_batch(const Block &block, Chunk chunk, Parts parts, uint32_t first,
                                uint32_t count, Use use)
{
    uint32_t turn = 0, at = threadIdx.x * vector_bytes;
#pragma unroll 1
    while (count && at < chunk.bytes) {
        Item items[batch];
#pragma unroll
        for (Item &item : items) {
            uint32_t rank = block.args.order[first + turn];
            Chunk part = parts.of(rank, chunk);
            item = {rank, at, at < part.bytes ? part.bytes - at : 0, part.offset + at};
            if (++turn == count) {
                turn = 0;
                at += block.stride;
            }
        }
        if (!use(items))
            return;
    }
}

/* Reads the parts of the input for the first `count` ranks in the order, and gives each vector to
 * put(place(item), item, vector). */
template <class Access, class Place, class Put>
NUNA_INLINE void deal_out(const Block &block, Chunk chunk, Parts parts, uint32_t count, Place place,
                          Put put)
{
    for_each_batch(block, chunk, parts, 0, count, [&](const Item(&items)[batch]) {
        Vector data[batch] = {};
        Address to[batch];
#pragma unroll
        for (int k = 0; k < batch; k++) {
            to[k] = place(items[k]);
            if (items[k].room)
                data[k] = Access::load(block.args.send + items[k].offset, items[k].room,
                                       block.user_policy);
        }
        if (block.failed())
            return false;
#pragma unroll
        for (int k = 0; k < batch; k++)
            if (items[k].room)
                put(to[k], items[k], data[k]);
        return true;
    });
    stopwatch::lap(block.args, NUNA_SENDING);
}

/* Sends each peer its own part of the input. */
template <class Wire, class Access>
NUNA_INLINE void deal(const Block &block, Chunk chunk, Parts parts)
{
    Wire wire(block, chunk, 0);
    deal_out<Access>(
        block, chunk, parts, block.args.nranks - 1,
        [&](Item item) { return Block::outbox(block.lanes, item.rank); },
        [&](Address slot, Item item, Vector data) {
            wire.put(slot + wire.area + item.at, Wire::encode(data));
        });
}

/* ---- Receiving ---- */

/* Polls a batch of places together until all that are wanted hold data. Pairs with Wire::put, or
 * with a multicast store, on each sender. */
template <class Wire>
NUNA_INLINE bool receive(Block &block, const Wire &wire, const Item (&items)[batch],
                         Vector (&data)[batch])
{
    Address from[batch];
    typename Wire::Packet packets[batch] = {};
#pragma unroll
    for (int k = 0; k < batch; k++)
        from[k] = Block::inbox(block.lanes, items[k].rank) + wire.area + items[k].at;
    if (block.failed())
        return false;

    auto pending = [&](int k) { return (items[k].room != 0) & !wire.arrived(packets[k]); };
    auto missing = [&] {
        uint32_t rank = no_peer;
#pragma unroll
        for (int k = batch - 1; k >= 0; k--)
            rank = pending(k) ? items[k].rank : rank;
        return rank;
    };
    stopwatch::lap(block.args, NUNA_REDUCING);
    for (Patience patience;;) {
#pragma unroll
        for (int k = 0; k < batch; k++)
            if (items[k].room)
                packets[k] = wire.poll(from[k], block.scratch_policy);
        bool waiting = false;
#pragma unroll
        for (int k = 0; k < batch; k++)
            waiting |= pending(k);
        if (!waiting)
            break;
        if (!patience.lasts(block, missing))
            return false;
    }
    if (Wire::lag == 0)
        stopwatch::lap(block.args, NUNA_WAITING);
#pragma unroll
    for (int k = 0; k < batch; k++)
        if (items[k].room)
            data[k] = wire.take(from[k], packets[k]);
    return true;
}

/* Copies what `count` ranks from order[first] sent in `shot` to their parts of the output. */
template <class Wire, class Sink>
NUNA_INLINE void collect(Block &block, Chunk chunk, uint32_t shot, Parts parts, uint32_t first,
                         uint32_t count, const Sink &sink)
{
    Wire wire(block, chunk, shot);
    for_each_batch(block, chunk, parts, first, count, [&](const Item(&items)[batch]) {
        Vector data[batch] = {};
        if (!receive(block, wire, items, data))
            return false;
#pragma unroll
        for (int k = 0; k < batch; k++)
            if (items[k].room)
                sink.put(items[k].offset, items[k].room, data[k]);
        return true;
    });
}

/* Reduces what the peers sent in the first shot with this rank's chunk of the input, or with its
 * echo, and calls use(at, result) for each vector. */
template <class Wire, class Reducer, class Access, class Use>
NUNA_INLINE void reduce(Block &block, Chunk chunk, bool echo, Use use)
{
    const Args &args = block.args;
    Wire wire(block, chunk, 0);
#pragma unroll 1
    for (uint32_t at = threadIdx.x * vector_bytes; at < chunk.bytes; at += block.stride) {
        Vector own =
            Access::load(args.send + chunk.offset + at, chunk.bytes - at, block.user_policy);
        Vector result;
        auto fetch = [&](uint32_t first, Vector(&vectors)[batch]) {
            Item items[batch];
#pragma unroll
            for (int k = 0; k < batch; k++) {
                uint32_t rank = first + k;
                bool wanted = rank < args.nranks && (echo || rank != args.rank);
                items[k] = {wanted ? rank : args.rank, at, wanted, 0};
            }
            Vector theirs[batch] = {};
            bool received = receive(block, wire, items, theirs);
#pragma unroll
            for (int k = 0; k < batch; k++)
                vectors[k] = items[k].room ? theirs[k] : own;
            return received;
        };
        if (!reduce_over_ranks<Reducer>(args, result, fetch))
            return;
        use(at, result);
    }
}

} // namespace nuna
