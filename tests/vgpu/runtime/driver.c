#include "tests/vgpu/runtime/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

struct front_driver front_driver;

static CUresult load_result;
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext contexts[FRONT_MAX_DEVICES];

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 find = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!find) {
        load_result = CUDA_ERROR_NO_DEVICE;
        return;
    }
#define FRONT_FIND(name, version) find("cu" #name, (void **)&front_driver.name, version, 0, NULL);
    FRONT_DRIVER_FUNCTIONS(FRONT_FIND)
#undef FRONT_FIND
    front_driver.GetProcAddress = find;
    load_result = CU(Init, 0);
}

CUresult front_driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return load_result;
}

CUresult front_driver_lacks(const char *name)
{
    fprintf(stderr, "vgpu: the driver has no %s\n", name);
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult front_context(int device, CUcontext *context)
{
    CUresult result = front_driver_load();
    if (result != CUDA_SUCCESS)
        return result;
    if (device < 0 || device >= FRONT_MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&contexts_lock);
    if (!contexts[device])
        result = CU(DevicePrimaryCtxRetain, &contexts[device], device);
    *context = contexts[device];
    pthread_mutex_unlock(&contexts_lock);
    return result;
}

CUresult front_context_reset(int device)
{
    pthread_mutex_lock(&contexts_lock);
    if (contexts[device])
        (void)CU(DevicePrimaryCtxRelease, device);
    contexts[device] = NULL;
    CUresult result = CU(DevicePrimaryCtxReset, device);
    pthread_mutex_unlock(&contexts_lock);
    return result;
}

CUresult front_current_device(int *device)
{
    CUcontext context = NULL;
    CUresult result = front_driver_load();
    if (result == CUDA_SUCCESS)
        result = CU(CtxGetCurrent, &context);
    *device = 0;
    return context ? CU(CtxGetDevice, device) : result;
}
