#include "kernels/cpu/stopwatch.h"

#include <sched.h>
#include <string.h>

#include "base/clock.h"

void nuna_cpu_stopwatch_start(struct nuna_cpu_stopwatch *stopwatch, uint64_t call,
                              const struct nuna_signature *signature, enum nuna_algorithm algorithm)
{
    memset(stopwatch->waited_ns, 0, sizeof stopwatch->waited_ns);
    stopwatch->record = nuna_trace_next(stopwatch->trace);
    *stopwatch->record = (struct nuna_trace_record){.call = call,
                                                    .count = signature->count,
                                                    .kind = signature->kind,
                                                    .algorithm = algorithm,
                                                    .unit = (uint16_t)sched_getcpu(),
                                                    .peer = -1};
    stopwatch->record->start_ns = stopwatch->last_lap_ns = nuna_now_ns();
}

void nuna_cpu_stopwatch_lap(struct nuna_cpu_stopwatch *stopwatch, enum nuna_phase phase, int peer)
{
    struct nuna_trace_record *record = stopwatch->record;
    uint64_t lap_ns = nuna_now_ns() - stopwatch->last_lap_ns;
    stopwatch->last_lap_ns += lap_ns;
    record->phase_ns[phase] += lap_ns;
    if (peer < 0)
        return;
    stopwatch->waited_ns[peer] += lap_ns;
    if (record->peer < 0 || stopwatch->waited_ns[peer] > stopwatch->waited_ns[record->peer])
        record->peer = peer;
}
