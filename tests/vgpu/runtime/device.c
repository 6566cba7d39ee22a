#include <stddef.h>
#include <string.h>

#include "tests/vgpu/runtime/runtime.h"

/* The device of a thread whose context went in a reset. */
static _Thread_local int device_after_reset;

static CUresult use_device(int device)
{
    CUcontext context;
    CUresult result = front_context(device, &context);
    return result == CUDA_SUCCESS ? CU(CtxSetCurrent, context) : result;
}

static CUresult current_context(CUcontext *context)
{
    *context = NULL;
    CUresult result = front_driver_load();
    return result == CUDA_SUCCESS ? CU(CtxGetCurrent, context) : result;
}

CUresult runtime_enter(void)
{
    CUcontext context;
    CUresult result = current_context(&context);
    return result == CUDA_SUCCESS && !context ? use_device(device_after_reset) : result;
}

cudaError_t cudaSetDevice(int device)
{
    return runtime_result(use_device(device));
}

cudaError_t cudaGetDevice(int *device)
{
    CUcontext context;
    CUresult result = current_context(&context);
    *device = device_after_reset;
    return runtime_result(context ? CU(CtxGetDevice, device) : result);
}

cudaError_t cudaDeviceReset(void)
{
    int device;
    cudaError_t error = cudaGetDevice(&device);
    if (error != cudaSuccess)
        return error;
    device_after_reset = device;
    runtime_forget_modules(device);
    (void)CU(CtxSetCurrent, NULL);
    return runtime_result(front_context_reset(device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    return FORWARD(CtxSynchronize, );
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 0;
    return QUERY(DeviceGetCount, count);
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    return QUERY(DriverGetVersion, driverVersion);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    return QUERY(GetProcAddress, symbol, funcPtr, (int)cudaVersion, flags,
                 (CUdriverProcAddressQueryResult *)driverStatus);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    return QUERY(DeviceGetAttribute, value, (CUdevice_attribute)attr, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    return QUERY(DeviceGetPCIBusId, pciBusId, len, device);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    return QUERY(DeviceCanAccessPeer, canAccessPeer, device, peerDevice);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned int flags)
{
    CUcontext peer;
    CUresult result = front_context(peerDevice, &peer);
    return result == CUDA_SUCCESS ? FORWARD(CtxEnablePeerAccess, peer, flags)
                                  : runtime_result(result);
}

#define PROPERTY(field, attribute)                                                                 \
    {                                                                                              \
        offsetof(struct cudaDeviceProp, field), CU_DEVICE_ATTRIBUTE_##attribute                    \
    }

/* The rest are 0. */
static const struct {
    size_t offset;
    CUdevice_attribute attribute;
} int_properties[] = {
    PROPERTY(major, COMPUTE_CAPABILITY_MAJOR),
    PROPERTY(minor, COMPUTE_CAPABILITY_MINOR),
    PROPERTY(multiProcessorCount, MULTIPROCESSOR_COUNT),
    PROPERTY(warpSize, WARP_SIZE),
    PROPERTY(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK),
    PROPERTY(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR),
    PROPERTY(l2CacheSize, L2_CACHE_SIZE),
    PROPERTY(unifiedAddressing, UNIFIED_ADDRESSING),
    PROPERTY(canMapHostMemory, CAN_MAP_HOST_MEMORY),
    PROPERTY(concurrentKernels, CONCURRENT_KERNELS),
    PROPERTY(pciDomainID, PCI_DOMAIN_ID),
    PROPERTY(pciBusID, PCI_BUS_ID),
    PROPERTY(pciDeviceID, PCI_DEVICE_ID),
};

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    memset(prop, 0, sizeof *prop);
    cudaError_t error = QUERY(DeviceGetName, prop->name, sizeof prop->name, device);
    if (error == cudaSuccess)
        error = QUERY(DeviceGetUuid, &prop->uuid, device);
    if (error == cudaSuccess)
        error = QUERY(DeviceTotalMem, &prop->totalGlobalMem, device);
    for (size_t i = 0; error == cudaSuccess && i < sizeof int_properties / sizeof *int_properties;
         i++) {
        int *field = (int *)((char *)prop + int_properties[i].offset);
        error = QUERY(DeviceGetAttribute, field, int_properties[i].attribute, device);
    }
    return error;
}
