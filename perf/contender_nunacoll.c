/* nunacoll's three ways: ordinary calls, zero copy, and a fused call taken apart. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "perf/contender.h"

enum { KEPT_COMMUNICATORS = 4 };

struct communicator {
    char settings[BENCH_SETTINGS_BYTES];
    nunacoll_comm_t comm;
    nunacoll_window_t window; /* inputs, then outputs */
    char *memory;
    size_t half_bytes;
};

struct bench_communicators {
    struct communicator kept[KEPT_COMMUNICATORS]; /* the latest used comes first */
    nunacoll_comm_t alone;
};

static int gather_for_init(const void *mine, void *all, size_t bytes, void *context)
{
    const struct nuna_exchange *exchange = context;
    return exchange->all_gather(exchange->context, mine, all, bytes);
}

static nunacoll_config_t config_for(const struct bench_worker *worker)
{
    nunacoll_config_t config = NUNACOLL_CONFIG_INIT;
    config.backend = worker->seat.platform.backend;
    config.device = worker->device.ordinal;
    return config;
}

static nunacoll_result_t replace(struct bench_worker *worker, struct communicator *kept)
{
    struct nuna_exchange *exchange = &worker->seat.exchange;
    nunacoll_result_t status = bench_library(nunacoll_comm_destroy(kept->comm));
    *kept = (struct communicator){0};
    NUNA_TRY(nuna_exchange_agree(exchange, status));
    memcpy(kept->settings, worker->job.settings, sizeof kept->settings);
    nunacoll_config_t config = config_for(worker);
    config.settings = *kept->settings ? kept->settings : NULL;
    if (worker->seat.mpi)
        return bench_library(worker->seat.mpi->join(&kept->comm, &config));
    return bench_library(nunacoll_comm_init_callback(&kept->comm, exchange->nranks, exchange->rank,
                                                     gather_for_init, exchange, &config));
}

nunacoll_result_t bench_use_communicator(struct bench_worker *worker)
{
    if (!worker->communicators)
        worker->communicators = calloc(1, sizeof *worker->communicators);
    if (!worker->communicators)
        return nuna_fail_errno("cannot allocate");
    struct communicator *kept = worker->communicators->kept;
    int i = 0;
    while (i < KEPT_COMMUNICATORS &&
           !(kept[i].comm && strcmp(kept[i].settings, worker->job.settings) == 0))
        i++;
    if (i == KEPT_COMMUNICATORS)
        NUNA_TRY(replace(worker, &kept[--i]));
    struct communicator found = kept[i];
    memmove(kept + 1, kept, i * sizeof *kept);
    kept[0] = found;
    worker->comm = found.comm;
    return NUNACOLL_SUCCESS;
}

void bench_close_communicators(struct bench_worker *worker)
{
    if (!worker->communicators)
        return;
    for (int i = 0; i < KEPT_COMMUNICATORS; i++)
        nunacoll_comm_destroy(worker->communicators->kept[i].comm);
    nunacoll_comm_destroy(worker->communicators->alone);
    free(worker->communicators);
}

nunacoll_result_t bench_align_communicator(struct bench_worker *worker)
{
    return bench_library(nunacoll_barrier(worker->comm, worker->device.stream));
}

/* ---- Ordinary calls ---- */

static nunacoll_result_t describe(struct bench_worker *worker, struct bench_reply *reply)
{
    nunacoll_comm_info_t info = {.size = sizeof info};
    NUNA_TRY(bench_library(nunacoll_comm_get_info(worker->comm, &info)));
    snprintf(reply->text, sizeof reply->text,
             "%s; %s mapping, %zu MiB of scratch; multicast %s, placement %s, routing %s",
             info.device_name, info.mapping, info.scratch_bytes >> 20,
             info.multicast ? "on" : "off", info.placement ? "on" : "off",
             info.routing ? "on" : "off");
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t query(struct bench_worker *worker, nunacoll_collective_t collective,
                               struct bench_reply *reply)
{
    const struct bench_workload *workload = &worker->job.workload;
    nunacoll_choice_t choice = {.size = sizeof choice};
    NUNA_TRY(bench_library(nunacoll_comm_query(worker->comm, collective, workload->count,
                                               workload->type, NUNACOLL_SUM,
                                               worker->job.contender == BENCH_ZERO_COPY, &choice)));
    snprintf(reply->text, sizeof reply->text, "%s", choice.algorithm);
    reply->roles = choice.roles;
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t prepare(struct bench_worker *worker, struct bench_reply *reply)
{
    NUNA_TRY(bench_use_communicator(worker));
    if (worker->job.task == BENCH_DESCRIBE)
        return describe(worker, reply);
    return query(worker, worker->job.workload.collective, reply);
}

static nunacoll_result_t normalise(struct bench_worker *worker, const char *send, size_t offset,
                                   nunacoll_comm_t comm)
{
    const struct bench_workload *workload = &worker->job.workload;
    nunacoll_rmsnorm_t norm = {.size = sizeof norm,
                               .residual = worker->buffers[BENCH_RESIDUAL],
                               .residual_out = worker->buffers[BENCH_RESIDUAL_OUT] + offset,
                               .weight = worker->buffers[BENCH_WEIGHTS],
                               .epsilon = BENCH_EPSILON};
    return nunacoll_all_reduce_rmsnorm(send, worker->recv + offset,
                                       workload->count / workload->hidden, workload->hidden,
                                       workload->type, &norm, comm, worker->device.stream);
}

static nunacoll_result_t call(struct bench_worker *worker, size_t offset)
{
    char *send = worker->send + offset, *recv = worker->recv + offset;
    size_t count = worker->job.workload.count;
    nunacoll_datatype_t type = worker->job.workload.type;
    nunacoll_comm_t comm = worker->comm;
    void *stream = worker->device.stream;
    switch (worker->job.workload.collective) {
    case NUNACOLL_ALL_REDUCE:
        return bench_library(
            nunacoll_all_reduce(send, recv, count, type, NUNACOLL_SUM, comm, stream));
    case NUNACOLL_ALL_GATHER:
        return bench_library(nunacoll_all_gather(send, recv, count, type, comm, stream));
    case NUNACOLL_REDUCE_SCATTER:
        return bench_library(
            nunacoll_reduce_scatter(send, recv, count, type, NUNACOLL_SUM, comm, stream));
    case NUNACOLL_ALL_TO_ALL:
        return bench_library(nunacoll_all_to_all(send, recv, count, type, comm, stream));
    case NUNACOLL_BROADCAST:
        return bench_library(nunacoll_broadcast(send, recv, count, type, 0, comm, stream));
    case NUNACOLL_ALL_REDUCE_RMSNORM:
        return bench_library(normalise(worker, send, offset, comm));
    default:
        return bench_library(nunacoll_barrier(comm, stream));
    }
}

const struct bench_contender bench_nunacoll = {prepare, bench_align_communicator, call, false};

/* ---- Zero copy ---- */

static nunacoll_result_t grow_window(struct bench_worker *worker, struct communicator *kept)
{
    if (kept->window)
        NUNA_TRY(nunacoll_window_deregister(kept->comm, kept->window));
    NUNA_TRY(nunacoll_mem_free(kept->memory, kept->comm));
    kept->window = NULL;
    kept->memory = NULL;
    kept->half_bytes = 0;
    return nunacoll_mem_alloc((void **)&kept->memory, 2 * worker->capacity, kept->comm);
}

static nunacoll_result_t prepare_window(struct bench_worker *worker, struct bench_reply *reply)
{
    NUNA_TRY(prepare(worker, reply));
    struct communicator *kept = worker->communicators->kept;
    if (kept->half_bytes < worker->capacity) {
        NUNA_TRY(
            nuna_exchange_agree(&worker->seat.exchange, bench_library(grow_window(worker, kept))));
        NUNA_TRY(bench_library(nunacoll_window_register(kept->comm, kept->memory,
                                                        2 * worker->capacity, &kept->window)));
        kept->half_bytes = worker->capacity;
    }
    worker->send = kept->memory;
    worker->recv = kept->memory + kept->half_bytes;
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t call_window(struct bench_worker *worker, size_t from)
{
    nunacoll_window_t window = worker->communicators->kept->window;
    size_t to = from + worker->communicators->kept->half_bytes;
    size_t count = worker->job.workload.count;
    nunacoll_datatype_t type = worker->job.workload.type;
    nunacoll_comm_t comm = worker->comm;
    void *stream = worker->device.stream;
    switch (worker->job.workload.collective) {
    case NUNACOLL_ALL_REDUCE:
        return bench_library(nunacoll_all_reduce_window(window, from, window, to, count, type,
                                                        NUNACOLL_SUM, comm, stream));
    case NUNACOLL_ALL_GATHER:
        return bench_library(
            nunacoll_all_gather_window(window, from, window, to, count, type, comm, stream));
    case NUNACOLL_REDUCE_SCATTER:
        return bench_library(nunacoll_reduce_scatter_window(window, from, window, to, count, type,
                                                            NUNACOLL_SUM, comm, stream));
    default:
        return bench_library(
            nunacoll_all_to_all_window(window, from, window, to, count, type, comm, stream));
    }
}

const struct bench_contender bench_zero_copy = {prepare_window, bench_align_communicator,
                                                call_window, false};

/* ---- Unfused. The fused call on a communicator of one rank is the norm alone, in code that is
 * as well tuned as what it is compared with. ---- */

static nunacoll_result_t prepare_unfused(struct bench_worker *worker, struct bench_reply *reply)
{
    NUNA_TRY(bench_use_communicator(worker));
    nunacoll_comm_t *alone = &worker->communicators->alone;
    if (!*alone) {
        nunacoll_config_t config = config_for(worker);
        nunacoll_unique_id_t id;
        config.settings = "ALGO=auto";
        NUNA_TRY(bench_library(nunacoll_get_unique_id(&id)));
        NUNA_TRY(bench_library(nunacoll_comm_init_rank(alone, 1, id, 0, &config)));
    }
    return query(worker, NUNACOLL_ALL_REDUCE, reply);
}

static nunacoll_result_t call_unfused(struct bench_worker *worker, size_t offset)
{
    const struct bench_workload *workload = &worker->job.workload;
    char *sums = worker->recv + offset;
    NUNA_TRY(bench_library(nunacoll_all_reduce(worker->send + offset, sums, workload->count,
                                               workload->type, NUNACOLL_SUM, worker->comm,
                                               worker->device.stream)));
    return bench_library(normalise(worker, sums, offset, worker->communicators->alone));
}

const struct bench_contender bench_unfused = {prepare_unfused, bench_align_communicator,
                                              call_unfused, false};
