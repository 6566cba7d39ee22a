/* A stand-in for libcudart. Streams, events, graphs, attributes and most errors have the same
 * values in the runtime and the driver, so most calls just make sure of a context and pass on. */
#ifndef VGPU_RUNTIME_H
#define VGPU_RUNTIME_H

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "tests/vgpu/runtime/driver.h"

/* Keeps a failure for cudaGetLastError, and returns it as the runtime's. */
cudaError_t runtime_result(CUresult result);

/* Gives the thread a context if it has none. */
CUresult runtime_enter(void);

/* Forgets the modules of a device whose context is about to be reset. */
void runtime_forget_modules(int device);

/* Passes a call to the driver: with a context, or without starting one. */
#define RUNTIME_AFTER(first, ...)                                                                  \
    __extension__({                                                                                \
        CUresult first_ = (first);                                                                 \
        runtime_result(first_ != CUDA_SUCCESS ? first_ : CU(__VA_ARGS__));                         \
    })
#define FORWARD(...) RUNTIME_AFTER(runtime_enter(), __VA_ARGS__)
#define QUERY(...) RUNTIME_AFTER(front_driver_load(), __VA_ARGS__)

#endif
