/* The collectives on CPUs. */
#ifndef NUNA_KERNELS_CPU_KERNELS_H
#define NUNA_KERNELS_CPU_KERNELS_H

#include "kernels/cpu/channel.h"

/* What a window's `mapping` points to. */
struct nuna_cpu_window {
    char *base[NUNACOLL_MAX_RANKS];
};

/* Runs a call to its end. Returns false if it faulted, or an earlier one did. */
bool nuna_cpu_run(struct nuna_cpu_channel *channel, const struct nuna_plan *plan,
                  const struct nuna_call *call);

#endif
