/* ncclMemAlloc, and local registration. */
#include "tests/vgpu/nccl/comm.h"

ncclResult_t memory_create(int device, size_t *bytes, CUmemGenericAllocationHandle *memory)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, device},
    };
    size_t unit = 1;
    TRY(DRIVER(MemGetAllocationGranularity, &unit, &properties,
               CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    *bytes = (*bytes + unit - 1) / unit * unit;
    return DRIVER(MemCreate, memory, *bytes, &properties, 0);
}

ncclResult_t memory_allow(int device, CUdeviceptr address, size_t bytes)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return DRIVER(MemSetAccess, address, bytes, &access, 1);
}

static ncclResult_t allow_peers(int device, CUdeviceptr address, size_t bytes)
{
    int count = 0;
    TRY(DRIVER(DeviceGetCount, &count));
    for (int other = 0; other < count; other++) {
        int can = other == device;
        if (!can)
            TRY(DRIVER(DeviceCanAccessPeer, &can, other, device));
        if (can)
            TRY(memory_allow(other, address, bytes));
    }
    return ncclSuccess;
}

static ncclResult_t allocate_shareable(int device, CUdeviceptr *address, size_t bytes)
{
    CUmemGenericAllocationHandle memory = 0;
    TRY(memory_create(device, &bytes, &memory));
    ncclResult_t result = DRIVER(MemAddressReserve, address, bytes, 0, 0, 0);
    if (result != ncclSuccess)
        goto release;
    result = DRIVER(MemMap, *address, bytes, 0, memory, 0);
    if (result != ncclSuccess)
        goto unreserve;
    result = allow_peers(device, *address, bytes);
    if (result == ncclSuccess)
        goto release; /* the mapping keeps the memory */
    (void)CU(MemUnmap, *address, bytes);
unreserve:
    (void)CU(MemAddressFree, *address, bytes);
release:
    (void)CU(MemRelease, memory);
    return result;
}

/* Like the runtime, gives the thread a context if it has none. */
static ncclResult_t use_current_device(int *device)
{
    CUcontext context = NULL;
    TRY(driver_status(front_current_device(device), "cuCtxGetDevice"));
    TRY(DRIVER(CtxGetCurrent, &context));
    if (context)
        return ncclSuccess;
    TRY(driver_status(front_context(*device, &context), "cuDevicePrimaryCtxRetain"));
    return DRIVER(CtxSetCurrent, context);
}

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    int device;
    *ptr = NULL;
    TRY(use_current_device(&device));
    TRY(planted_failure(__func__, device));
    if (size == 0)
        return ncclSuccess;
    if (!knob("NCCL_CUMEM_ENABLE", 1))
        return DRIVER(MemAlloc, (CUdeviceptr *)ptr, size);
    return allocate_shareable(device, (CUdeviceptr *)ptr, size);
}

ncclResult_t ncclMemFree(void *ptr)
{
    int device;
    if (!ptr)
        return ncclSuccess;
    TRY(use_current_device(&device));
    if (!knob("NCCL_CUMEM_ENABLE", 1))
        return DRIVER(MemFree, (CUdeviceptr)ptr);
    CUdeviceptr base = 0;
    size_t bytes = 0;
    TRY(DRIVER(MemGetAddressRange, &base, &bytes, (CUdeviceptr)ptr));
    TRY(DRIVER(MemUnmap, base, bytes));
    return DRIVER(MemAddressFree, base, bytes);
}

/* Local registration is a hint about speed, so the buffer itself serves as the handle. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
    TRY(comm_check(comm));
    if (!handle)
        return fail(ncclInvalidArgument, "the handle's address is NULL");
    *handle = size ? buff : NULL;
    return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    (void)handle;
    return comm_check(comm);
}
