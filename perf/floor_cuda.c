/* Times the L2, a store to a neighbouring GPU, and a copy to it, all from one process. */
#include <math.h>

#include "backend/cuda/gpu.h"
#include "perf/device.h"

enum {
    TRIPS = 4096,
    EMULATED_TRIPS = 16,
    COPY_BYTES = 32 << 20,
    EMULATED_COPY_BYTES = 2 << 20,
    COPIES = 3,
    CHASED_BYTES = 64 << 10,
    RESULT_OFFSET = CHASED_BYTES,
};

extern const unsigned char bench_floor_kernels[];

/* A field is zero until it has been acquired. */
struct side {
    struct nuna_gpu gpu;
    CUmodule module;
    CUfunction chase, rally;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr memory;
    bool mapped;
};

struct court {
    struct side sides[2];
    int ordinals[2];
    uint32_t trips;
    size_t bytes;
    CUevent events[2];
};

static nunacoll_result_t open_side(struct court *court, int index)
{
    struct side *side = &court->sides[index];
    struct nuna_gpu gpu;
    NUNA_TRY(nuna_gpu_open(court->ordinals[index], &gpu));
    side->gpu = gpu;
    NUNA_TRY_CU(CtxSetCurrent, gpu.context);
    NUNA_TRY_CU(ModuleLoadData, &side->module, bench_floor_kernels);
    NUNA_TRY_CU(ModuleGetFunction, &side->chase, side->module, "bench_chase");
    NUNA_TRY_CU(ModuleGetFunction, &side->rally, side->module, "bench_rally");

    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal}};
    NUNA_TRY_CU(MemCreate, &side->handle, court->bytes, &properties, 0);
    NUNA_TRY_CU(MemAddressReserve, &side->memory, court->bytes, 0, 0, 0);
    NUNA_TRY_CU(MemMap, side->memory, court->bytes, 0, side->handle, 0);
    side->mapped = true;
    for (int i = 0; i < 2; i++) {
        CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, court->ordinals[i]},
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        NUNA_TRY_CU(MemSetAccess, side->memory, court->bytes, &access, 1);
    }
    NUNA_TRY_CU(MemsetD8Async, side->memory, 0, CHASED_BYTES, gpu.stream);
    return NUNA_CU(StreamSynchronize, gpu.stream);
}

static void close_side(struct side *side, size_t bytes)
{
    if (!side->gpu.context)
        return;
    nuna_cu.CtxSetCurrent(side->gpu.context);
    if (side->mapped)
        nuna_cu.MemUnmap(side->memory, bytes);
    if (side->memory)
        nuna_cu.MemAddressFree(side->memory, bytes);
    if (side->handle)
        nuna_cu.MemRelease(side->handle);
    if (side->module)
        nuna_cu.ModuleUnload(side->module);
    nuna_gpu_close(&side->gpu);
}

static nunacoll_result_t launch(struct court *court, int index, CUfunction kernel)
{
    struct side *side = &court->sides[index];
    CUdeviceptr result = side->memory + RESULT_OFFSET;
    uint32_t serves = index == 0;
    void *arguments[] = {&side->memory, &court->sides[!index].memory, &court->trips, &serves,
                         &result};
    NUNA_TRY_CU(CtxSetCurrent, side->gpu.context);
    return NUNA_CU(LaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, side->gpu.stream, arguments, NULL);
}

static nunacoll_result_t read_us_per_trip(struct court *court, int index, double *us)
{
    struct side *side = &court->sides[index];
    uint64_t ns;
    NUNA_TRY_CU(CtxSetCurrent, side->gpu.context);
    NUNA_TRY_CU(StreamSynchronize, side->gpu.stream);
    NUNA_TRY_CU(MemcpyDtoHAsync, &ns, side->memory + RESULT_OFFSET, sizeof ns, side->gpu.stream);
    NUNA_TRY_CU(StreamSynchronize, side->gpu.stream);
    *us = 1e-3 * (double)ns / court->trips;
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t time_copy(struct court *court, double *gbs)
{
    CUstream stream = court->sides[0].gpu.stream;
    for (int i = 0; i < 2; i++)
        NUNA_TRY_CU(EventCreate, &court->events[i], CU_EVENT_DEFAULT);
    for (int i = 0; i < COPIES; i++) {
        float ms;
        NUNA_TRY_CU(EventRecord, court->events[0], stream);
        NUNA_TRY_CU(MemcpyAsync, court->sides[1].memory, court->sides[0].memory, court->bytes,
                    stream);
        NUNA_TRY_CU(EventRecord, court->events[1], stream);
        NUNA_TRY_CU(EventSynchronize, court->events[1]);
        NUNA_TRY_CU(EventElapsedTime, &ms, court->events[0], court->events[1]);
        *gbs = fmax(*gbs, 1e-6 * (double)court->bytes / ms);
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t measure(struct court *court, struct bench_gpu_floor *floor)
{
    double rally_us;
    NUNA_TRY(open_side(court, 0));
    NUNA_TRY(open_side(court, 1));
    NUNA_TRY(launch(court, 0, court->sides[0].chase));
    NUNA_TRY(read_us_per_trip(court, 0, &floor->l2_us));
    NUNA_TRY(launch(court, 1, court->sides[1].rally));
    NUNA_TRY(launch(court, 0, court->sides[0].rally));
    NUNA_TRY(read_us_per_trip(court, 1, &rally_us));
    NUNA_TRY(read_us_per_trip(court, 0, &rally_us));
    if (rally_us == 0)
        return nuna_fail(NUNACOLL_UNSUPPORTED, "the two kernels that time a store never met");
    /* Half a trip is a store, and the poll that sees it. */
    floor->store_us = fmax(0, rally_us / 2 - floor->l2_us);
    return time_copy(court, &floor->copy_gbs);
}

/* The first other GPU that this one can reach, or else itself. */
static int find_neighbour(int ordinal, int gpus)
{
    for (int other = 0; other < gpus; other++) {
        CUdevice first, second;
        int reachable = 0;
        if (other != ordinal && nuna_cu.DeviceGet(&first, ordinal) == CUDA_SUCCESS &&
            nuna_cu.DeviceGet(&second, other) == CUDA_SUCCESS &&
            nuna_cu.DeviceCanAccessPeer(&reachable, first, second) == CUDA_SUCCESS && reachable)
            return other;
    }
    return ordinal;
}

nunacoll_result_t bench_cuda_floor(const struct bench_platform *platform, int ordinal,
                                   struct bench_gpu_floor *floor)
{
    struct court court = {.ordinals = {ordinal, find_neighbour(ordinal, platform->gpus)},
                          .trips = platform->emulated ? EMULATED_TRIPS : TRIPS,
                          .bytes = platform->emulated ? EMULATED_COPY_BYTES : COPY_BYTES};
    *floor = (struct bench_gpu_floor){.remote = court.ordinals[1] != ordinal};
    nunacoll_result_t status = measure(&court, floor);
    for (int i = 0; i < 2 && court.events[i]; i++)
        nuna_cu.EventDestroy(court.events[i]);
    /* In this order, which leaves the caller's GPU current. */
    close_side(&court.sides[1], court.bytes);
    close_side(&court.sides[0], court.bytes);
    return status == NUNACOLL_CUDA_ERROR ? NUNACOLL_UNSUPPORTED : status;
}
