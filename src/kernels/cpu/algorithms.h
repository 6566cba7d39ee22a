/* The algorithms behind nuna_cpu_run, and what they share. */
#ifndef NUNA_KERNELS_CPU_ALGORITHMS_H
#define NUNA_KERNELS_CPU_ALGORITHMS_H

#include "base/numbers.h"
#include "kernels/cpu/kernels.h"

/* `bytes` is the call's count times its element size. */
typedef bool nuna_cpu_algorithm(struct nuna_cpu_channel *channel, const struct nuna_plan *plan,
                                const struct nuna_call *call, size_t bytes);

nuna_cpu_algorithm nuna_cpu_one_shot, nuna_cpu_two_shot, nuna_cpu_zero_copy;

/* One-shot over lines, for a short call whose data fits in its header. */
nuna_cpu_algorithm nuna_cpu_one_line;

struct nuna_cpu_range {
    size_t at, bytes;
};

/* A rank's share of `whole`, in cache lines, so that no two ranks write to one. */
static inline struct nuna_cpu_range nuna_cpu_piece(struct nuna_cpu_range whole, int rank,
                                                   int nranks)
{
    size_t share = nuna_slice_bytes(whole.bytes, NUNA_CPU_LINE_BYTES, nranks);
    size_t start = nuna_smaller(rank * share, whole.bytes);
    return (struct nuna_cpu_range){whole.at + start, nuna_smaller(share, whole.bytes - start)};
}

/* How to copy to a call's output, which may be too large to be worth keeping in the cache. */
static inline nuna_cpu_copy_fn *nuna_cpu_output_copier(const struct nuna_cpu_channel *channel,
                                                       size_t output_bytes)
{
    bool too_large = channel->cache_share_bytes && output_bytes >= channel->cache_share_bytes;
    return too_large ? channel->arithmetic->stream : memcpy;
}

/* Does `range` of a fused call, from inputs that start there: writes residual_out, the output of
 * each row that lies wholly in the range, and unless it is NULL the inputs' sum to `sums`. */
void nuna_cpu_fuse(const struct nuna_cpu_channel *channel, const struct nuna_call *call,
                   const char *const *inputs, int count, char *sums, struct nuna_cpu_range range);

/* Once all up to the range's end is fused: finishes a row that ends in it but began earlier. */
void nuna_cpu_fuse_seam(const struct nuna_cpu_channel *channel, const struct nuna_call *call,
                        struct nuna_cpu_range range);

#endif
