#include "kernels/cpu/algorithms.h"
#include "kernels/cpu/float_mode.h"

static bool run_in_default_mode(nuna_cpu_algorithm *algorithm, struct nuna_cpu_channel *channel,
                                const struct nuna_plan *plan, const struct nuna_call *call,
                                size_t bytes)
{
    nuna_float_mode mode = nuna_float_mode_enter();
    bool done = algorithm(channel, plan, call, bytes);
    nuna_float_mode_leave(mode);
    return done;
}

bool nuna_cpu_run(struct nuna_cpu_channel *channel, const struct nuna_plan *plan,
                  const struct nuna_call *call)
{
    if (channel->fault.kind != NUNA_FAULT_NONE)
        return false;
    nuna_cpu_begin_call(channel, call);
    if (__atomic_load_n(&channel->stop, __ATOMIC_ACQUIRE) == NUNA_STOP_NOW)
        return nuna_cpu_fail(channel, NUNA_FAULT_STOPPED, -1);
    if (channel->stopwatch)
        nuna_cpu_stopwatch_start(channel->stopwatch, channel->call, &channel->signature,
                                 plan->algorithm);

    size_t bytes = call->count * nuna_type_bytes(call->type);
    if (plan->layout == NUNA_CPU_LINES && bytes && bytes <= NUNA_CPU_LINE_PAYLOAD &&
        channel->brief != NUNA_BRIEF_LONG)
        return nuna_cpu_one_line(channel, plan, call, bytes);
    if (call->collective == NUNACOLL_BARRIER)
        return nuna_cpu_barrier(channel);
    if (plan->pattern == NUNA_DIRECT)
        return run_in_default_mode(nuna_cpu_zero_copy, channel, plan, call, bytes);
    if (plan->pattern == NUNA_TWO_SHOT && channel->peer_count)
        return run_in_default_mode(nuna_cpu_two_shot, channel, plan, call, bytes);
    return nuna_cpu_one_shot(channel, plan, call, bytes);
}
