#include <stdio.h>
#include <stdlib.h>

#include "client.h"

float input_value(int rank, size_t index, int salt, bool rough)
{
    int whole = (int)((index * 7 + (size_t)rank * 131 + (size_t)salt * 17) % 509) - 254;
    /* The large terms of ranks 0 and 1 cancel, so another order loses digits. */
    return rough ? (float)whole / 7 + (rank == 0 ? 1e4f : rank == 1 ? -1e4f : 0) : (float)whole;
}

static size_t send_count(const struct job *job)
{
    bool whole = job->kind == REDUCE_SCATTER || job->kind == ALL_TO_ALL;
    return job->count * (whole ? job->self->nranks : 1);
}

static size_t recv_count(const struct job *job)
{
    bool whole = job->kind == ALL_GATHER || job->kind == ALL_TO_ALL;
    return job->count * (whole ? job->self->nranks : 1);
}

/* Nothing is freed, since that would wait for the whole GPU. */
struct job job_new(const struct rank *self, enum kind kind, size_t count)
{
    struct job job = {.self = self, .kind = kind, .count = count};
    OK(cudaMalloc((void **)&job.send, send_count(&job) * sizeof(float)));
    OK(cudaMalloc((void **)&job.recv, recv_count(&job) * sizeof(float)));
    job_fill(&job, (int)kind);
    return job;
}

void job_fill(struct job *job, int salt)
{
    size_t count = send_count(job);
    float *values = malloc(count * sizeof *values);
    REQUIRE(values);
    for (size_t i = 0; i < count; i++)
        values[i] = input_value(job->self->rank, i, salt, job->rough);
    job->salt = salt;
    cudaStream_t stream = job->self->stream;
    OK(cudaMemcpyAsync(job->send, values, count * sizeof *values, cudaMemcpyHostToDevice, stream));
    OK(cudaMemsetAsync(job->recv, 0xFF, recv_count(job) * sizeof *values, stream));
    OK(cudaStreamSynchronize(stream));
    free(values);
}

ncclResult_t job_issue(const struct job *job, cudaStream_t stream)
{
    ncclComm_t comm = job->self->comm;
    switch (job->kind) {
    case ALL_REDUCE:
        return ncclAllReduce(job->send, job->recv, job->count, ncclFloat, ncclSum, comm, stream);
    case ALL_GATHER:
        return ncclAllGather(job->send, job->recv, job->count, ncclFloat, comm, stream);
    case REDUCE_SCATTER:
        return ncclReduceScatter(job->send, job->recv, job->count, ncclFloat, ncclSum, comm,
                                 stream);
    default:
        return ncclAlltoAll(job->send, job->recv, job->count, ncclFloat, comm, stream);
    }
}

static float value_from(const struct job *job, int source, size_t index)
{
    if (source >= 0)
        return input_value(source, index, job->salt, job->rough);
    float sum = 0;
    for (int rank = 0; rank < job->self->nranks; rank++)
        sum += input_value(rank, index, job->salt, job->rough);
    return sum;
}

static void check_part(const struct job *job, const float *buffer, int source, size_t offset,
                       float factor)
{
    float *values = malloc(job->count * sizeof *values);
    REQUIRE(values);
    cudaStream_t stream = job->self->stream;
    OK(cudaMemcpyAsync(values, buffer, job->count * sizeof *values, cudaMemcpyDeviceToHost,
                       stream));
    OK(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < job->count; i++) {
        float expected = factor * value_from(job, source, offset + i);
        if (values[i] != expected)
            fprintf(stderr, "client: rank %d, kind %d, element %zu is %.9g, not %.9g\n",
                    job->self->rank, job->kind, i, values[i], expected);
        REQUIRE(values[i] == expected);
    }
    free(values);
}

void check_buffer(const struct job *job, const float *buffer, int source, float factor)
{
    check_part(job, buffer, source, 0, factor);
}

void job_check(const struct job *job)
{
    bool scatters = job->kind == REDUCE_SCATTER || job->kind == ALL_TO_ALL;
    size_t offset = scatters ? job->count * job->self->rank : 0;
    if (job->kind == ALL_REDUCE || job->kind == REDUCE_SCATTER)
        check_part(job, job->recv, -1, offset, 1);
    else
        for (int source = 0; source < job->self->nranks; source++)
            check_part(job, job->recv + job->count * source, source, offset, 1);
}

void run_each_kind(const struct rank *self, size_t count, bool rough)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct job job = job_new(self, kind, count);
        job.rough = rough;
        job_fill(&job, (int)(count + kind));
        OK(finish(job_issue(&job, self->stream), self->comm));
        job_check(&job);
    }
}
