#include "driver/call.h"

uint64_t vgpu_driver_calls;

static CUresult injected_failure(const char *function)
{
    const char *wanted = vgpu_config.fail_call.name;
    size_t length = strlen(wanted);
    bool named = !length || (!strncmp(function, wanted, length) &&
                             (!function[length] || function[length] == '_'));
    if (!named || !vgpu_config.fail_call.countdown || --vgpu_config.fail_call.countdown)
        return CUDA_SUCCESS;
    return strstr(function, "Alloc") || strstr(function, "Create") ? CUDA_ERROR_OUT_OF_MEMORY
                                                                   : CUDA_ERROR_UNKNOWN;
}

CUresult call_enter(const char *function, enum needs needs)
{
    /* The lock may have been held at the fork, by a thread that the child lacks. */
    REQUIRE(!devices_were_lost_to_fork(), NOT_INITIALIZED);
    vgpu_config_load_once();
    vgpu_lock();
    vgpu_driver_calls++;
    REQUIRE(vgpu_config.driver != DRIVER_SHUT_DOWN, DEINITIALIZED);
    REQUIRE(!vgpu_in_host_function, NOT_PERMITTED);
    REQUIRE(needs == NEEDS_NOTHING || devices_are_ready(), NOT_INITIALIZED);
    TRY(injected_failure(function));
    if (needs >= NEEDS_CONTEXT)
        TRY(context_status(current_gpu()));
    return needs == NEEDS_NO_CAPTURE ? capture_allows_unsafe_call() : CUDA_SUCCESS;
}

void call_leave(const CUresult *status)
{
    (void)status;
    if (!devices_were_lost_to_fork())
        vgpu_unlock();
}
