/* libnunacoll, loaded when the first communicator is made. A preloaded shim thus adds neither it
 * nor its dependencies to the symbols of every process. */
#ifndef NUNA_SHIM_ENGINE_H
#define NUNA_SHIM_ENGINE_H

#include "nunacoll.h"

#define NUNA_ENGINE_FUNCTIONS(X)                                                                   \
    X(get_version)                                                                                 \
    X(last_error)                                                                                  \
    X(comm_init_nccl_with)                                                                         \
    X(comm_get_async_error)                                                                        \
    X(comm_get_info)                                                                               \
    X(comm_query)                                                                                  \
    X(comm_abort)                                                                                  \
    X(comm_destroy)                                                                                \
    X(group_start)                                                                                 \
    X(group_end)                                                                                   \
    X(all_reduce)                                                                                  \
    X(all_gather)                                                                                  \
    X(reduce_scatter)                                                                              \
    X(all_to_all)

struct nuna_engine {
#define NUNA_DECLARE(name) __typeof__(nunacoll_##name) *(name);
    NUNA_ENGINE_FUNCTIONS(NUNA_DECLARE)
#undef NUNA_DECLARE
};

/* Valid once nuna_engine_load has succeeded. */
extern struct nuna_engine nuna_engine;

nunacoll_result_t nuna_engine_load(void);

/* Passes `status` on. If it is a failure, the library's message becomes this thread's. */
nunacoll_result_t nuna_engine_status(nunacoll_result_t status);

#endif
