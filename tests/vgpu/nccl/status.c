#include "tests/vgpu/nccl/status.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One for the process, as in NCCL, since most failures happen on helper threads. */
static char last_error[512];
static pthread_mutex_t last_error_lock = PTHREAD_MUTEX_INITIALIZER;

ncclResult_t fail(ncclResult_t result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&last_error_lock);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    if (getenv("NCCL_DEBUG"))
        fprintf(stderr, "vgpu: NCCL WARN %s\n", last_error);
    pthread_mutex_unlock(&last_error_lock);
    va_end(arguments);
    return result;
}

ncclResult_t driver_status(int result, const char *function)
{
    return result ? fail(ncclUnhandledCudaError, "%s gave CUDA error %d", function, result)
                  : ncclSuccess;
}

ncclResult_t planted_failure(const char *function, int rank)
{
    const char *planted = getenv("VGPU_NCCL_FAIL");
    if (!planted)
        return ncclSuccess;
    char here[96];
    snprintf(here, sizeof here, "%s:%d", function, rank);
    return strcmp(planted, here) ? ncclSuccess
                                 : fail(ncclSystemError, "VGPU_NCCL_FAIL=%s", planted);
}

long knob(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 0) : otherwise;
}

ncclResult_t ncclGetVersion(int *version)
{
    if (!version)
        return ncclInvalidArgument;
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t comm)
{
    static _Thread_local char copy[sizeof last_error];
    (void)comm;
    pthread_mutex_lock(&last_error_lock);
    memcpy(copy, last_error, sizeof copy);
    pthread_mutex_unlock(&last_error_lock);
    return copy;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const names[] = {
        "no error",       "unhandled cuda error",      "unhandled system error",
        "internal error", "invalid argument",          "invalid usage",
        "remote error",   "NCCL operation in progress"};
    return (size_t)result < sizeof names / sizeof *names ? names[result] : "unknown result code";
}
