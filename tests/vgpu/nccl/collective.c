/* Collectives, sends, receives and user operators: their arguments are checked here. */
#include <string.h>

#include "tests/vgpu/nccl/comm.h"

static ncclResult_t element_bytes(ncclDataType_t type, int *bytes)
{
    static const unsigned char sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    if ((size_t)type >= sizeof sizes)
        return fail(ncclInvalidArgument, "%d is no data type", (int)type);
    *bytes = sizes[type];
    return ncclSuccess;
}

static ncclResult_t check_call(const char *function, ncclComm_t comm, int peer)
{
    TRY(comm_check_ready(comm));
    if (comm->revoked)
        return fail(ncclInvalidUsage, "%s: the communicator was revoked", function);
    if (peer < 0 || peer >= comm->nranks)
        return fail(ncclInvalidArgument, "%s: there is no rank %d", function, peer);
    return planted_failure(function, comm->rank);
}

static struct user_op *find_user_op(ncclComm_t comm, ncclRedOp_t op)
{
    size_t index = (size_t)op - ncclNumOps;
    if (index < MAX_USER_OPS && comm->ops[index].used)
        return &comm->ops[index];
    fail(ncclInvalidArgument, "%d is no operator of this communicator", (int)op);
    return NULL;
}

static ncclResult_t complete(const char *function, ncclComm_t comm, struct collective *call)
{
    TRY(check_call(function, comm, call->root));
    TRY(element_bytes(call->type, &call->element_bytes));
    if ((unsigned)call->reduction < ncclNumOps)
        return ncclSuccess;
    const struct user_op *op = find_user_op(comm, call->reduction);
    if (!op)
        return ncclInvalidArgument;
    if ((int)op->type != call->type)
        return fail(ncclInvalidArgument, "%s: the operator was made for another type", function);
    call->reduction = PREMULTIPLIED_SUM;
    call->device_scalar = op->device_scalar;
    call->scalar = op->scalar;
    return ncclSuccess;
}

static ncclResult_t submit(const char *function, enum collective_kind kind, const void *send,
                           void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    struct task task = {.kind = TASK_COLLECTIVE, .comm = comm, .stream = stream};
    task.collective = (struct collective){.send = send,
                                          .recv = recv,
                                          .count = count,
                                          .kind = kind,
                                          .type = type,
                                          .reduction = op,
                                          .root = root};
    ncclResult_t status = complete(function, comm, &task.collective);
    return group_submit(status, count ? &task : NULL);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    return submit(__func__, ALL_REDUCE, sendbuff, recvbuff, count, datatype, op, 0, comm, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(__func__, REDUCE, sendbuff, recvbuff, count, datatype, op, root, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    return submit(__func__, REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, op, 0, comm,
                  stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return submit(__func__, ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0, comm,
                  stream);
}

ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return submit(__func__, ALL_TO_ALL, sendbuff, recvbuff, count, datatype, ncclSum, 0, comm,
                  stream);
}

ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(__func__, GATHER, sendbuff, recvbuff, count, datatype, ncclSum, root, comm,
                  stream);
}

ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(__func__, SCATTER, sendbuff, recvbuff, count, datatype, ncclSum, root, comm,
                  stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(__func__, BROADCAST, sendbuff, recvbuff, count, datatype, ncclSum, root, comm,
                  stream);
}

/* As in NCCL, this calls the public function, which a shim may have replaced. */
ncclResult_t ncclBcast(void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

static ncclResult_t submit_transfer(const char *function, bool sends, void *buffer, size_t count,
                                    ncclDataType_t type, int peer, ncclComm_t comm,
                                    cudaStream_t stream)
{
    int bytes = 0;
    ncclResult_t status = check_call(function, comm, peer);
    if (status == ncclSuccess)
        status = element_bytes(type, &bytes);
    struct task task = {.kind = TASK_TRANSFER, .comm = comm, .stream = stream};
    task.transfer = (struct transfer){buffer, count * (size_t)bytes, peer, sends};
    return group_submit(status, &task);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit_transfer(__func__, true, (void *)sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit_transfer(__func__, false, recvbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    int bytes = 0;
    TRY(comm_check_ready(comm));
    TRY(element_bytes(datatype, &bytes));
    for (int index = 0; index < MAX_USER_OPS; index++) {
        struct user_op *made = &comm->ops[index];
        if (made->used)
            continue;
        *made = (struct user_op){.used = true, .type = datatype};
        if (residence == ncclScalarDevice)
            made->device_scalar = scalar;
        else
            memcpy(&made->scalar, scalar, (size_t)bytes);
        *op = ncclNumOps + index;
        return ncclSuccess;
    }
    return fail(ncclInvalidUsage, "vgpu takes %d user operators at a time", MAX_USER_OPS);
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    TRY(comm_check(comm));
    struct user_op *found = find_user_op(comm, op);
    if (!found)
        return ncclInvalidArgument;
    found->used = false;
    return ncclSuccess;
}
