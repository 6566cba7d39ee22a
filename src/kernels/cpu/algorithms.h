/* The algorithms behind nuna_cpu_run, and the ways in which they deliver a result. */
#ifndef NUNA_KERNELS_CPU_ALGORITHMS_H
#define NUNA_KERNELS_CPU_ALGORITHMS_H

#include "kernels/cpu/kernels.h"

/* `bytes` is the call's count times its element size. */
typedef bool nuna_cpu_algorithm(struct nuna_cpu_channel *channel, const struct nuna_plan *plan,
                                const struct nuna_call *call, size_t bytes);

nuna_cpu_algorithm nuna_cpu_one_shot, nuna_cpu_two_shot, nuna_cpu_zero_copy;

static inline size_t nuna_cpu_smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

struct nuna_cpu_range {
    size_t at, bytes;
};

/* A rank's share of `whole`, in cache lines, so that no two ranks write to one. */
static inline struct nuna_cpu_range nuna_cpu_piece(struct nuna_cpu_range whole, int rank,
                                                   int nranks)
{
    size_t share = nuna_slice_bytes(whole.bytes, NUNA_CPU_LINE_BYTES, nranks);
    size_t start = nuna_cpu_smaller(rank * share, whole.bytes);
    return (struct nuna_cpu_range){whole.at + start, nuna_cpu_smaller(share, whole.bytes - start)};
}

/* The first half of a fused call: sums the inputs and the residual into `range` of residual_out. */
static inline void nuna_cpu_add_residual(const struct nuna_cpu_channel *channel,
                                         const struct nuna_call *call, const char *const *inputs,
                                         int count, struct nuna_cpu_range range)
{
    channel->arithmetic->add_residual(call->type, (char *)call->norm.residual_out + range.at,
                                      (const char *)call->norm.residual + range.at, inputs, count,
                                      range.bytes);
}

/* The second half, for the rows that end in `range`, while they are still in the cache. A row may
 * have come in any number of chunks. */
static inline void nuna_cpu_normalize_rows(const struct nuna_cpu_channel *channel,
                                           const struct nuna_call *call,
                                           struct nuna_cpu_range range)
{
    size_t row_bytes = call->hidden * nuna_type_bytes(call->type);
    for (size_t row = range.at / row_bytes; (row + 1) * row_bytes <= range.at + range.bytes; row++)
        channel->arithmetic->normalize(call, row);
}

#endif
