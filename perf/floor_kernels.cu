/* The two latencies that bound a small collective on GPUs. Each kernel has one thread, and leaves
 * in `*ns` the time of all its trips. */
#include <cstdint>

namespace
{

constexpr uint64_t patience_ns = 2000000000;
constexpr uint32_t chased_lines = 16, chased_stride = 4096 / sizeof(uint32_t);

__device__ __forceinline__ uint64_t now_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    return now;
}

__device__ __forceinline__ uint32_t load(const uint32_t *address)
{
    uint32_t value;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

__device__ __forceinline__ void store(uint32_t *address, uint32_t value)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

/* Pairs with the other player's store of `ball`. */
__device__ __forceinline__ bool wait_for(const uint32_t *address, uint32_t ball, uint64_t deadline)
{
    for (uint32_t spins = 1; load(address) != ball; spins++)
        if (spins % 1024 == 0 && now_ns() > deadline)
            return false;
    return true;
}

} // namespace

/* `zeros` is 64 KiB, so that near and far parts of the L2 both count. The first pass fills it. */
extern "C" __global__ void bench_chase(uint32_t *zeros, uint32_t *, uint32_t trips, uint32_t,
                                       uint64_t *ns)
{
    uint32_t zero = 0;
    for (int pass = 0; pass < 2; pass++) {
        uint64_t start = now_ns();
#pragma unroll 1
        for (uint32_t trip = 0; trip < trips; trip++)
            zero = load(zeros + trip % chased_lines * chased_stride + zero);
        store(zeros, zero);
        *ns = now_ns() - start;
    }
}

/* Two of these bounce a counter. The first trip only brings them together. */
extern "C" __global__ void bench_rally(uint32_t *mine, uint32_t *theirs, uint32_t trips,
                                       uint32_t serves, uint64_t *ns)
{
    uint64_t start = now_ns(), deadline = start + patience_ns;
    *ns = 0;
#pragma unroll 1
    for (uint32_t ball = 1; ball <= trips + 1; ball++) {
        if (serves)
            store(theirs, ball);
        if (!wait_for(mine, ball, deadline))
            return;
        if (!serves)
            store(theirs, ball);
        if (ball == 1)
            start = now_ns();
    }
    *ns = now_ns() - start;
}
