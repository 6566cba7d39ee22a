#include "perf/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "perf/contender.h"

static const struct bench_contender *const contenders[BENCH_CONTENDER_KINDS] = {
    [BENCH_NUNACOLL] = &bench_nunacoll,     [BENCH_ZERO_COPY] = &bench_zero_copy,
    [BENCH_UNFUSED] = &bench_unfused,       [BENCH_MPI] = &bench_mpi_peer,
    [BENCH_HOST_FLOOR] = &bench_host_floor,
#ifdef BENCH_HAVE_NCCL
    [BENCH_NCCL] = &bench_nccl_peer,        [BENCH_NCCL_WINDOWS] = &bench_nccl_windows_peer,
#endif
};

nunacoll_result_t bench_worker_open(struct bench_worker *worker, const struct bench_seat *seat)
{
    int gpus = seat->platform.gpus;
    *worker = (struct bench_worker){.seat = *seat};
    worker->device.ops = bench_platform_device(&seat->platform);
    worker->device.ordinal = gpus ? seat->local_rank % gpus : -1;
    return worker->device.ops->open(&worker->device);
}

void bench_worker_close(struct bench_worker *worker)
{
#ifdef BENCH_HAVE_NCCL
    bench_close_nccl(worker);
#endif
    bench_close_communicators(worker);
    for (int i = 0; i < BENCH_BUFFERS; i++)
        if (worker->buffers[i])
            worker->device.ops->free(&worker->device, worker->buffers[i]);
    worker->device.ops->close(&worker->device);
    bench_pattern_free(&worker->pattern);
}

/* ---- Getting ready ---- */

static nunacoll_result_t reserve(struct bench_worker *worker, enum bench_buffer which)
{
    struct bench_device *device = &worker->device;
    if (worker->buffer_bytes[which] >= worker->capacity)
        return NUNACOLL_SUCCESS;
    if (worker->buffers[which])
        device->ops->free(device, worker->buffers[which]);
    worker->buffers[which] = NULL;
    worker->buffer_bytes[which] = 0;
    NUNA_TRY(device->ops->alloc(device, worker->capacity, &worker->buffers[which]));
    worker->buffer_bytes[which] = worker->capacity;
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t upload_rows(struct bench_worker *worker, enum bench_buffer which,
                                     const char *row, size_t rows)
{
    struct bench_device *device = &worker->device;
    size_t row_bytes = worker->job.workload.hidden * nuna_type_bytes(worker->job.workload.type);
    char *view = device->ops->view(device, worker->buffers[which]);
    for (size_t i = 0; i < rows; i++)
        memcpy(view + i * row_bytes, row, row_bytes);
    return device->ops->upload(device, worker->buffers[which], rows * row_bytes);
}

static nunacoll_result_t set_up_buffers(struct bench_worker *worker)
{
    const struct bench_job *job = &worker->job;
    const struct bench_workload *workload = &job->workload;
    size_t needed = bench_stride(workload) * job->burst_calls;
    worker->capacity = needed > job->reserve_bytes ? needed : job->reserve_bytes;
    for (int i = 0; i < (workload->hidden ? BENCH_BUFFERS : BENCH_RESIDUAL); i++)
        NUNA_TRY(reserve(worker, i));
    worker->send = worker->buffers[BENCH_SEND];
    worker->recv = worker->buffers[BENCH_RECV];
    NUNA_TRY(bench_pattern_set(&worker->pattern, workload, worker->seat.exchange.rank));
    if (!workload->hidden)
        return NUNACOLL_SUCCESS;
    NUNA_TRY(upload_rows(worker, BENCH_WEIGHTS, worker->pattern.weights, 1));
    return upload_rows(worker, BENCH_RESIDUAL, worker->pattern.residual_row,
                       workload->count / workload->hidden);
}

static nunacoll_result_t agree(struct bench_worker *worker, nunacoll_result_t status)
{
    return nuna_exchange_agree(&worker->seat.exchange, status);
}

static nunacoll_result_t prepare(struct bench_worker *worker, struct bench_reply *reply)
{
    const struct bench_contender *contender = contenders[worker->job.contender];
    if (!contender)
        return nuna_fail(NUNACOLL_UNSUPPORTED, "the benchmark was built without its header");
    worker->comm = NULL;
    return agree(worker, contender->prepare(worker, reply));
}

/* ---- Bursts ---- */

static nunacoll_result_t write_inputs(struct bench_worker *worker, uint64_t first_call)
{
    struct bench_device *device = &worker->device;
    size_t stride = bench_stride(&worker->job.workload);
    char *view = device->ops->view(device, worker->send);
    for (int i = 0; i < worker->job.burst_calls; i++)
        bench_pattern_write(&worker->pattern, first_call + i, view + i * stride);
    return device->ops->upload(device, worker->send, worker->job.burst_calls * stride);
}

typedef uint64_t (*checker)(const struct bench_pattern *, uint64_t, const char *);

static nunacoll_result_t check_buffer(struct bench_worker *worker, uint64_t first_call, char *data,
                                      checker check, uint64_t *wrong)
{
    struct bench_device *device = &worker->device;
    size_t stride = bench_stride(&worker->job.workload);
    NUNA_TRY(device->ops->download(device, data, worker->job.burst_calls * stride));
    const char *view = device->ops->view(device, data);
    for (int i = 0; i < worker->job.burst_calls; i++)
        *wrong += check(&worker->pattern, first_call + i, view + i * stride);
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t check_results(struct bench_worker *worker, uint64_t first_call,
                                       uint64_t *wrong)
{
    const struct bench_job *job = &worker->job;
    bool is_mpi_root = job->contender == BENCH_MPI && worker->seat.exchange.rank == 0 &&
                       job->workload.collective == NUNACOLL_BROADCAST;
    uint64_t found = 0;
    /* MPI's broadcast has one buffer. */
    NUNA_TRY(check_buffer(worker, first_call, is_mpi_root ? worker->send : worker->recv,
                          bench_pattern_check, &found));
    if (job->workload.hidden)
        NUNA_TRY(check_buffer(worker, first_call, worker->buffers[BENCH_RESIDUAL_OUT],
                              bench_pattern_check_residual, &found));
    *wrong += found;

    nunacoll_result_t error = NUNACOLL_SUCCESS;
    if (worker->comm)
        NUNA_TRY(bench_library(nunacoll_comm_get_async_error(worker->comm, &error)));
    return error ? nuna_fail(error, "%s", nunacoll_last_error(worker->comm)) : NUNACOLL_SUCCESS;
}

static nunacoll_result_t make_calls(struct bench_worker *worker, bool stamped)
{
    const struct bench_contender *contender = contenders[worker->job.contender];
    size_t stride = bench_stride(&worker->job.workload);
    for (int i = 0; i < worker->job.burst_calls; i++) {
        NUNA_TRY(contender->call(worker, i * stride));
        if (stamped)
            NUNA_TRY(worker->device.ops->mark(&worker->device, i + 1));
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t enqueue_burst(void *worker)
{
    return make_calls(worker, false);
}

/* Puts in `us` the time of each call if `stamped`, and else their mean. */
static nunacoll_result_t run_burst(struct bench_worker *worker, bool stamped, float *us,
                                   uint64_t *wrong)
{
    struct bench_job *job = &worker->job;
    struct bench_device *device = &worker->device;
    const struct bench_contender *contender = contenders[job->contender];
    NUNA_TRY(write_inputs(worker, job->first_call));
    if (device->stream)
        NUNA_TRY(agree(worker, NUNACOLL_SUCCESS));
    /* The first takes up the skew, and the second keeps odd and even calls alternating. */
    NUNA_TRY(contender->align(worker));
    NUNA_TRY(contender->align(worker));

    NUNA_TRY(device->ops->mark(device, 0));
    NUNA_TRY(job->graph ? device->ops->replay(device) : make_calls(worker, stamped));
    if (!stamped)
        NUNA_TRY(device->ops->mark(device, 1));
    for (int i = 0; i < (stamped ? job->burst_calls : 1); i++)
        NUNA_TRY(device->ops->us_since_previous(device, i + 1, &us[i]));
    if (!stamped)
        *us /= (float)job->burst_calls;

    if (!contender->unchecked)
        NUNA_TRY(check_results(worker, job->first_call, wrong));
    job->first_call += job->burst_calls;
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t run_bursts(struct bench_worker *worker, struct bench_reply *reply)
{
    const struct bench_job *job = &worker->job;
    for (int i = 0; i < job->warmup_bursts; i++)
        NUNA_TRY(run_burst(worker, false, &(float){0}, &reply->wrong));
    double start = nuna_now();
    for (int i = 0; i < job->bursts; i++)
        NUNA_TRY(run_burst(worker, false, &reply->burst_us[i], &reply->wrong));
    reply->seconds_per_burst = (nuna_now() - start) / job->bursts;
    for (int i = 0; i < job->stamped_bursts; i++)
        NUNA_TRY(run_burst(worker, true, &reply->single_us[i * job->burst_calls], &reply->wrong));
    return NUNACOLL_SUCCESS;
}

/* Ranks may share a GPU, so they meet around every driver call that could wait for it. */
static nunacoll_result_t time_job(struct bench_worker *worker, struct bench_reply *reply)
{
    struct bench_device *device = &worker->device;
    NUNA_TRY(agree(worker, set_up_buffers(worker)));
    NUNA_TRY(prepare(worker, reply));
    if (!worker->job.graph)
        return run_bursts(worker, reply);
    NUNA_TRY(agree(worker, device->ops->capture(device, enqueue_burst, worker)));
    NUNA_TRY(run_bursts(worker, reply));
    NUNA_TRY(agree(worker, NUNACOLL_SUCCESS));
    return device->ops->discard(device);
}

static nunacoll_result_t time_gpu_floor(struct bench_worker *worker, struct bench_reply *reply)
{
    nunacoll_result_t status = NUNACOLL_SUCCESS;
#ifdef BENCH_HAVE_CUDA
    if (worker->seat.exchange.rank == 0)
        status = bench_cuda_floor(&worker->seat.platform, worker->device.ordinal, &reply->floor);
#endif
    (void)reply;
    return agree(worker, status);
}

void bench_worker_do(struct bench_worker *worker, const struct bench_job *job,
                     struct bench_reply *reply)
{
    memset(reply, 0, sizeof *reply);
    worker->job = *job;
    if (job->task == BENCH_TIME)
        reply->status = time_job(worker, reply);
    else if (job->task == BENCH_DESCRIBE)
        reply->status = prepare(worker, reply);
    else
        reply->status = time_gpu_floor(worker, reply);
    if (reply->status != NUNACOLL_SUCCESS)
        snprintf(reply->text, sizeof reply->text, "%s", nuna_last_message());
}

int bench_worker_serve(const struct bench_seat *seat, int socket)
{
    struct bench_worker worker;
    struct bench_reply reply = {.status = bench_worker_open(&worker, seat)};
    snprintf(reply.text, sizeof reply.text, "%s", reply.status ? nuna_last_message() : "");
    struct bench_job job = {0};
    while (send(socket, &reply, sizeof reply, MSG_NOSIGNAL) == sizeof reply &&
           recv(socket, &job, sizeof job, 0) == sizeof job && job.task != BENCH_QUIT)
        bench_worker_do(&worker, &job, &reply);
    if (job.task != BENCH_QUIT)
        return EXIT_FAILURE;
    bench_worker_close(&worker);
    return EXIT_SUCCESS;
}
