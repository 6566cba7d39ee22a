/* Errors and knobs of the stand-in NCCL. */
#ifndef VGPU_NCCL_STATUS_H
#define VGPU_NCCL_STATUS_H

#include <nccl.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets the text of ncclGetLastError, prints it if NCCL_DEBUG is set, and returns `result`. */
__attribute__((format(printf, 2, 3))) ncclResult_t fail(ncclResult_t result, const char *format,
                                                        ...);

/* Fails if VGPU_NCCL_FAIL is "function:rank". */
ncclResult_t planted_failure(const char *function, int rank);

/* An environment variable's value as a number. */
long knob(const char *name, long otherwise);

ncclResult_t driver_status(int result, const char *function);

#define DRIVER(name, ...) driver_status(CU(name, __VA_ARGS__), "cu" #name)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        ncclResult_t tried_ = (call);                                                              \
        if (tried_ != ncclSuccess)                                                                 \
            return tried_;                                                                         \
    } while (0)

#ifdef __cplusplus
}
#endif

#endif
