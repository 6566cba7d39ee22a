#include "shim/process.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "shim/stats.h"

NUNACOLL_API const int nunacoll_shim_version = NUNACOLL_VERSION;

struct nuna_shim_process nuna_shim;
_Thread_local bool nuna_shim_inside;

static pthread_mutex_t failure_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_failure[NUNA_MESSAGE_BYTES];
static char nccl_text_then[NUNA_MESSAGE_BYTES]; /* to tell whether NCCL has failed since */

/* One bad variable must not hide those that say what to do about it. */
static void rescue_switches(void)
{
    static const char *const variables[] = {"NUNACOLL_DISABLE", "NUNACOLL_STRICT", "NUNACOLL_STATS",
                                            "NUNACOLL_INVARIANT"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        char item[64];
        snprintf(item, sizeof item, "%s=%s", strchr(variables[i], '_') + 1, value ? value : "");
        nuna_settings_apply(&nuna_shim.settings, item);
    }
}

static void load(void)
{
    nuna_real_load();
    if (nuna_settings_load(&nuna_shim.settings, NULL) != NUNACOLL_SUCCESS) {
        snprintf(nuna_shim.settings_fault, sizeof nuna_shim.settings_fault, "%s",
                 nuna_last_message());
        rescue_switches();
    }
    if (nuna_shim.settings.stats)
        nuna_stats_start();
    atomic_store_explicit(&nuna_shim.loaded, true, memory_order_release);
}

void nuna_shim_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
}

static const char *nccl_last_error(ncclComm_t handle)
{
    const char *text = nuna_real.GetLastError ? nuna_real.GetLastError(handle) : NULL;
    return text ? text : "";
}

ncclResult_t nuna_shim_fail(ncclResult_t result, const char *format, ...)
{
    char text[NUNA_MESSAGE_BYTES] = "nunacoll: ";
    size_t prefix = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + prefix, sizeof text - prefix, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&failure_lock);
    if (strcmp(text, last_failure) != 0) { /* a watchdog asks again and again */
        nuna_warn("%s", text + prefix);
        memcpy(last_failure, text, sizeof text);
    }
    snprintf(nccl_text_then, sizeof nccl_text_then, "%s", nccl_last_error(NULL));
    pthread_mutex_unlock(&failure_lock);
    return result;
}

const char *ncclGetLastError(ncclComm_t handle)
{
    if (!nuna_shim_enter(__builtin_return_address(0)))
        return nccl_last_error(handle);
    pthread_mutex_lock(&failure_lock);
    bool ours_is_later = *last_failure && strncmp(nccl_last_error(NULL), nccl_text_then,
                                                  sizeof nccl_text_then - 1) == 0;
    pthread_mutex_unlock(&failure_lock);
    const char *text = ours_is_later ? last_failure : nccl_last_error(handle);
    nuna_shim_leave(ncclSuccess);
    return text;
}

ncclResult_t nuna_shim_result(nunacoll_result_t status)
{
    if (status <= NUNACOLL_REMOTE_ERROR)
        return (ncclResult_t)status;
    return status == NUNACOLL_TIMEOUT ? ncclRemoteError : ncclInvalidUsage;
}

void nuna_shim_pause(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}
