#include "shim/call.h"

#include "shim/engine.h"
#include "shim/real.h"

const char *nuna_operation_name(enum nuna_operation operation)
{
    static const char *const others[] = {"reduce", "gather", "scatter", "send", "recv"};
    return operation < NUNA_REDUCE ? nuna_collective_name((nunacoll_collective_t)operation)
                                   : others[operation - NUNA_REDUCE];
}

size_t nuna_nccl_call_bytes(const struct nuna_nccl_call *call, int nranks)
{
    static const bool count_is_per_rank[NUNA_OPERATIONS] = {[NUNA_ALL_GATHER] = true,
                                                            [NUNA_REDUCE_SCATTER] = true,
                                                            [NUNA_ALL_TO_ALL] = true,
                                                            [NUNA_GATHER] = true,
                                                            [NUNA_SCATTER] = true};
    size_t unit = (unsigned)call->type < NUNA_DATATYPES ? nuna_type_bytes(call->type) : 1, bytes;
    if (count_is_per_rank[call->operation])
        unit *= (size_t)nranks;
    return __builtin_mul_overflow(call->count, unit, &bytes) ? SIZE_MAX : bytes;
}

ncclResult_t nuna_nccl_call_forward(const struct nuna_nccl_call *call)
{
#define BUFFERS call->send, call->recv, call->count, call->type
#define WHERE call->handle, call->stream
#define EITHER_FORM(name, ...)                                                                     \
    (call->config ? NUNA_REAL(name##Config, __VA_ARGS__, call->config)                             \
                  : NUNA_REAL(name, __VA_ARGS__))
    switch (call->operation) {
    case NUNA_ALL_REDUCE:
        return EITHER_FORM(AllReduce, BUFFERS, call->op, WHERE);
    case NUNA_ALL_GATHER:
        return EITHER_FORM(AllGather, BUFFERS, WHERE);
    case NUNA_REDUCE_SCATTER:
        return EITHER_FORM(ReduceScatter, BUFFERS, call->op, WHERE);
    case NUNA_ALL_TO_ALL:
        return EITHER_FORM(AlltoAll, BUFFERS, WHERE);
    case NUNA_BROADCAST:
        return EITHER_FORM(Broadcast, BUFFERS, call->peer, WHERE);
    case NUNA_REDUCE:
        return EITHER_FORM(Reduce, BUFFERS, call->op, call->peer, WHERE);
    case NUNA_GATHER:
        return EITHER_FORM(Gather, BUFFERS, call->peer, WHERE);
    case NUNA_SCATTER:
        return EITHER_FORM(Scatter, BUFFERS, call->peer, WHERE);
    case NUNA_SEND:
        return NUNA_REAL(Send, call->send, call->count, call->type, call->peer, WHERE);
    default:
        return NUNA_REAL(Recv, call->recv, call->count, call->type, call->peer, WHERE);
    }
}

nunacoll_result_t nuna_nccl_call_take(const struct nuna_nccl_call *call, nunacoll_comm_t engine)
{
    switch (call->operation) {
    case NUNA_ALL_REDUCE:
        return nuna_engine.all_reduce(BUFFERS, call->op, engine, call->stream);
    case NUNA_ALL_GATHER:
        return nuna_engine.all_gather(BUFFERS, engine, call->stream);
    case NUNA_REDUCE_SCATTER:
        return nuna_engine.reduce_scatter(BUFFERS, call->op, engine, call->stream);
    default:
        return nuna_engine.all_to_all(BUFFERS, engine, call->stream);
    }
}
