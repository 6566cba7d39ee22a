/* Keeps the API whole in a build without CUDA. */
#include "comm/group.h"

nunacoll_result_t nunacoll_comm_init_nccl_with(nunacoll_comm_t *comm, void *nccl_comm,
                                               nunacoll_lookup_fn lookup, void *context,
                                               const nunacoll_config_t *config)
{
    (void)lookup;
    (void)context;
    return nunacoll_comm_init_nccl(comm, nccl_comm, config);
}

nunacoll_result_t nunacoll_comm_init_nccl(nunacoll_comm_t *comm, void *nccl_comm,
                                          const nunacoll_config_t *config)
{
    (void)nccl_comm;
    (void)config;
    if (comm)
        *comm = NULL;
    return nuna_fail(NUNACOLL_UNSUPPORTED,
                     "this nunacoll was built without CUDA, so it cannot use NCCL");
}
