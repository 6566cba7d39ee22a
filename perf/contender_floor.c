/* The least that a collective must do on the host: pass each peer one cache line and get one back,
 * and write its output once, from memory of its own. */
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "perf/contender.h"

enum {
    LINE_BYTES = 128, /* two cache lines, since CPUs fetch them in pairs */
    SPINS_BEFORE_YIELD = 1 << 12,
    COPY_BYTES = 64 << 10, /* a longer memcpy may bypass the cache, which is slower here */
};

struct line {
    alignas(LINE_BYTES) atomic_uint_fast64_t exchange;
};

size_t bench_floor_bytes(int nranks)
{
    return ((size_t)nranks * nranks + 1) * sizeof(struct line);
}

static nunacoll_result_t prepare(struct bench_worker *worker, struct bench_reply *reply)
{
    (void)reply;
    if (!worker->seat.floor_lines)
        return nuna_fail(NUNACOLL_UNSUPPORTED, "the ranks share no memory");
    return NUNACOLL_SUCCESS;
}

/* Two ranks swap lines at each exchange: writing the line just read is the cheapest way. */
static struct line *line_of(struct line *lines, int nranks, int from, int to, uint64_t number)
{
    return lines + (number % 2 ? from * nranks + to : to * nranks + from);
}

static nunacoll_result_t exchange_lines(struct bench_worker *worker)
{
    int me = worker->seat.exchange.rank, nranks = worker->seat.exchange.nranks;
    uint64_t number = ++worker->floor_exchanges;
    uintptr_t aligned = ((uintptr_t)worker->seat.floor_lines + LINE_BYTES - 1) & -LINE_BYTES;
    struct line *lines = (struct line *)aligned;
    for (int peer = 0; peer < nranks; peer++)
        if (peer != me)
            atomic_store_explicit(&line_of(lines, nranks, me, peer, number)->exchange, number,
                                  memory_order_release);
    for (int peer = 0; peer < nranks; peer++) {
        const struct line *line = line_of(lines, nranks, peer, me, number);
        for (unsigned spins = 1;
             peer != me && atomic_load_explicit(&line->exchange, memory_order_acquire) != number;
             spins++)
            if (spins % SPINS_BEFORE_YIELD == 0)
                sched_yield();
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t call(struct bench_worker *worker, size_t offset)
{
    size_t in = bench_send_bytes(&worker->job.workload);
    size_t out = bench_recv_bytes(&worker->job.workload);
    size_t part = in < out ? in : out;
    for (size_t done = 0; done < part; done += COPY_BYTES)
        for (size_t to = done; to < out; to += part)
            memcpy(worker->recv + offset + to, worker->send + offset + done,
                   part - done < COPY_BYTES ? part - done : COPY_BYTES);
    return exchange_lines(worker);
}

const struct bench_contender bench_host_floor = {prepare, exchange_lines, call, true};
