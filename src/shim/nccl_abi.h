/* The part of NCCL's binary interface that the shim stands in for. It has been stable since NCCL
 * 2.0, so the shim builds without NCCL and runs over any version. */
#ifndef NUNA_SHIM_NCCL_ABI_H
#define NUNA_SHIM_NCCL_ABI_H

#include <cuda.h>
#include <stddef.h>

typedef struct ncclComm *ncclComm_t;

typedef struct {
    char internal[128];
} ncclUniqueId;

typedef enum {
    ncclSuccess = 0,
    ncclUnhandledCudaError = 1,
    ncclSystemError = 2,
    ncclInternalError = 3,
    ncclInvalidArgument = 4,
    ncclInvalidUsage = 5,
    ncclRemoteError = 6,
    ncclInProgress = 7
} ncclResult_t;

enum { NCCL_SHRINK_ABORT = 1 };

/* How every ncclConfig_t begins. */
struct nccl_config_head {
    size_t size;
    unsigned magic, version;
    int blocking;
};

struct nccl_team {
    int nranks, rank, stride;
};

/* From NCCL 2.32, a collective has a second form, which also takes a config. */
#define NUNA_COLLECTIVE(X, name, ...)                                                              \
    X(name, const void *send, void *recv, size_t count, __VA_ARGS__, ncclComm_t handle,            \
      CUstream stream)                                                                             \
    X(name##Config, const void *send, void *recv, size_t count, __VA_ARGS__, ncclComm_t handle,    \
      CUstream stream, const void *config)

/* Configs are passed on unchanged. Types and operators are ints, since newer ones may come. */
#define NUNA_WRAPPED_NCCL_FUNCTIONS(X)                                                             \
    X(CommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId id, int rank)                       \
    X(CommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId id, int rank, void *config)   \
    X(CommInitRankScalable, ncclComm_t *comm, int nranks, int rank, int id_count,                  \
      ncclUniqueId *ids, void *config)                                                             \
    X(CommInitAll, ncclComm_t *comms, int count, const int *devices)                               \
    X(CommGrow, ncclComm_t parent, int nranks, const ncclUniqueId *id, int rank, ncclComm_t *comm, \
      void *config)                                                                                \
    X(CommSplit, ncclComm_t parent, int color, int key, ncclComm_t *child, void *config)           \
    X(CommShrink, ncclComm_t parent, int *excluded, int excluded_count, ncclComm_t *child,         \
      void *config, int flags)                                                                     \
    X(CommFinalize, ncclComm_t handle)                                                             \
    X(CommDestroy, ncclComm_t handle)                                                              \
    X(CommAbort, ncclComm_t handle)                                                                \
    X(CommRevoke, ncclComm_t handle, int flags)                                                    \
    X(CommGetAsyncError, ncclComm_t handle, ncclResult_t *error)                                   \
    X(GroupStart, void)                                                                            \
    X(GroupEnd, void)                                                                              \
    X(GroupSimulateEnd, void *info)                                                                \
    NUNA_COLLECTIVE(X, AllReduce, int type, int op)                                                \
    NUNA_COLLECTIVE(X, ReduceScatter, int type, int op)                                            \
    NUNA_COLLECTIVE(X, AllGather, int type)                                                        \
    NUNA_COLLECTIVE(X, AlltoAll, int type)                                                         \
    NUNA_COLLECTIVE(X, Reduce, int type, int op, int root)                                         \
    X(Bcast, void *buffer, size_t count, int type, int root, ncclComm_t handle, CUstream stream)   \
    NUNA_COLLECTIVE(X, Broadcast, int type, int root)                                              \
    NUNA_COLLECTIVE(X, Gather, int type, int root)                                                 \
    NUNA_COLLECTIVE(X, Scatter, int type, int root)                                                \
    X(Send, const void *send, size_t count, int type, int peer, ncclComm_t handle,                 \
      CUstream stream)                                                                             \
    X(Recv, void *recv, size_t count, int type, int peer, ncclComm_t handle, CUstream stream)

/* The shim calls these, and does not export them. */
#define NUNA_OTHER_NCCL_FUNCTIONS(X)                                                               \
    X(CommCount, ncclComm_t handle, int *count)                                                    \
    X(CommUserRank, ncclComm_t handle, int *rank)                                                  \
    X(CommCuDevice, ncclComm_t handle, int *device)

#define NUNA_EXPORT(name, ...)                                                                     \
    __attribute__((visibility("default"))) ncclResult_t nccl##name(__VA_ARGS__);
NUNA_WRAPPED_NCCL_FUNCTIONS(NUNA_EXPORT)
#undef NUNA_EXPORT
__attribute__((visibility("default"))) const char *ncclGetLastError(ncclComm_t handle);

#endif
