#include "planner/host_cost.h"

#include <math.h>

#include "kernels/cpu/wire.h"
#include "planner/host_slots.h"

/* Assumed, in nanoseconds. docs/host.md explains each. */
static const double assumed_hop_ns = 60;
static const double per_peer_ns = 10;
static const double context_switch_ns = 1500;
static const double local_line_ns = 1;
static const double flagged_line_ns = 4;
static const double lines_in_flight = 24;

struct nuna_host_model nuna_host_model_make(const struct nuna_plan_request *request,
                                            const struct nuna_schedule *schedule)
{
    const struct nuna_machine *machine = request->machine;
    double probed = 0, saved = 0;
    for (int a = 0; a < machine->device_count; a++) {
        for (int b = 0; b < machine->device_count; b++) {
            if (request->maps)
                probed = fmax(probed, request->maps[a].remote_ns[b][0][0] / 2.0);
            saved = fmax(saved, nuna_machine_link(machine, a, b).latency_ns);
        }
    }
    double hop_ns = probed > 0 ? probed : saved > 0 ? saved : assumed_hop_ns;
    return (struct nuna_host_model){schedule, nuna_host_ranks_per_cpu(machine), hop_ns};
}

/* What one rank does in a call. */
struct work {
    double steps;
    double hops;    /* one after another */
    double written; /* bytes that peers will read */
    double read;    /* bytes that peers wrote */
};

static struct work count_work(const struct nuna_schedule *schedule, const struct nuna_plan *plan,
                              nunacoll_collective_t collective, double bytes)
{
    double peers = schedule->nranks - 1;
    double piece = bytes / schedule->nranks;
    double copies = plan->multicast ? 1 : peers;
    double slot = schedule->layouts[plan->layout].slot_bytes;
    if (plan->pattern == NUNA_DIRECT && collective == NUNACOLL_ALL_REDUCE)
        return (struct work){3, 5, 0, 2 * peers * piece};
    if (plan->pattern == NUNA_DIRECT)
        return (struct work){2, 3, 0, peers * bytes};
    if (plan->pattern == NUNA_TWO_SHOT) {
        double steps = 2 * ceil(piece / slot);
        return (struct work){steps, 2 * steps, (peers + copies) * piece, 2 * peers * piece};
    }
    bool lines = plan->layout == NUNA_CPU_LINES;
    double steps = ceil(bytes / (lines ? nuna_cpu_lines_capacity((uint32_t)slot) : slot));
    double senders = collective == NUNACOLL_BROADCAST ? 1 : peers;
    return (struct work){steps, lines ? steps : 2 * steps, copies * bytes, senders * bytes};
}

double nuna_host_cost_us(const struct nuna_host_model *model, const struct nuna_plan *plan,
                         nunacoll_collective_t collective, uint64_t bytes)
{
    struct work work = collective == NUNACOLL_BARRIER
                           ? (struct work){1, 1, 0, 0}
                           : count_work(model->schedule, plan, collective, (double)bytes);
    double line_ns = plan->layout == NUNA_CPU_LINES ? flagged_line_ns : local_line_ns;
    double busy_ns = (work.written + work.read) / NUNA_CPU_LINE_BYTES * line_ns +
                     work.read / NUNA_CPU_LINE_BYTES * model->hop_ns / lines_in_flight +
                     work.steps * (model->schedule->nranks - 1) * per_peer_ns;
    if (model->ranks_per_cpu > 1)
        busy_ns = (busy_ns + work.steps * context_switch_ns) * model->ranks_per_cpu;
    return (busy_ns + work.hops * model->hop_ns) / 1000;
}
