#include "tests/vgpu/runtime/runtime.h"

static _Thread_local cudaError_t last_error;

cudaError_t runtime_result(CUresult result)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* Both texts are the driver's. */
static const char *describe(cudaError_t error, PFN_cuGetErrorName_v6000 *function)
{
    const char *text = NULL;
    front_driver_load();
    if (*function)
        (*function)((CUresult)error, &text);
    if (text)
        return text;
    return error == cudaErrorNoDevice ? "no CUDA driver was found" : "unrecognized error code";
}

const char *cudaGetErrorName(cudaError_t error)
{
    return describe(error, &front_driver.GetErrorName);
}

const char *cudaGetErrorString(cudaError_t error)
{
    return describe(error, &front_driver.GetErrorString);
}
