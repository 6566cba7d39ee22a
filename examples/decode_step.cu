// A tensor-parallel decode step, captured once as a CUDA graph and replayed for each token. Each
// layer ends in nunacoll's fused all-reduce + residual + RMSNorm. One thread drives all GPUs, and
// the host checks the result.
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <nunacoll.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

using bf16 = __nv_bfloat16;

constexpr int BATCH = 2, HIDDEN = 1024, COUNT = BATCH * HIDDEN, LAYERS = 4, TOKENS = 3;
constexpr float EPSILON = 1e-5f;

static void check(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(result));
        exit(1);
    }
}

static void check(nunacoll_result_t result, nunacoll_comm_t comm = nullptr)
{
    if (result != NUNACOLL_SUCCESS) {
        fprintf(stderr, "nunacoll: %s\n", nunacoll_last_error(comm));
        exit(1);
    }
}

// Stands for a rank's shard of attention or of the MLP: its output is one term of a sum.
__host__ __device__ static bf16 partial_output(const bf16 *hidden, int i, int rank, int layer)
{
    int neighbour = i - i % HIDDEN + (i + rank + layer + 1) % HIDDEN;
    return __float2bfloat16(__bfloat162float(hidden[neighbour]) / (2 << rank % 4));
}

__global__ static void shard_kernel(bf16 *partial, const bf16 *hidden, int rank, int layer)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    partial[i] = partial_output(hidden, i, rank, layer);
}

struct Gpu {
    cudaStream_t stream;
    cudaGraphExec_t step;
    bf16 *hidden, *partial, *residual, *weight;
};

// Replays need no help from the host: nunacoll keeps its sequence in device memory.
static void capture_step(Gpu &gpu, int rank, nunacoll_comm_t comm)
{
    nunacoll_rmsnorm_t norm = {};
    norm.size = sizeof norm;
    norm.residual = norm.residual_out = gpu.residual;
    norm.weight = gpu.weight;
    norm.epsilon = EPSILON;

    cudaGraph_t graph;
    check(cudaStreamBeginCapture(gpu.stream, cudaStreamCaptureModeThreadLocal));
    check(cudaMemcpyAsync(gpu.residual, gpu.hidden, COUNT * sizeof(bf16), cudaMemcpyDeviceToDevice,
                          gpu.stream));
    for (int layer = 0; layer < LAYERS; layer++) {
        shard_kernel<<<COUNT / 256, 256, 0, gpu.stream>>>(gpu.partial, gpu.hidden, rank, layer);
        check(nunacoll_all_reduce_rmsnorm(gpu.partial, gpu.hidden, BATCH, HIDDEN, NUNACOLL_BFLOAT16,
                                          &norm, comm, gpu.stream));
    }
    check(cudaStreamEndCapture(gpu.stream, &graph));
    check(cudaGraphInstantiateWithFlags(&gpu.step, graph, 0));
    check(cudaGraphDestroy(graph));
}

static std::vector<bf16> step_on_host(std::vector<bf16> hidden, const std::vector<bf16> &weight,
                                      int ranks)
{
    std::vector<bf16> residual = hidden;
    for (int layer = 0; layer < LAYERS; layer++) {
        double squares[BATCH] = {};
        for (int i = 0; i < COUNT; i++) {
            float sum = 0;
            for (int rank = 0; rank < ranks; rank++)
                sum += float(partial_output(hidden.data(), i, rank, layer));
            residual[i] = bf16(float(bf16(sum)) + float(residual[i]));
            squares[i / HIDDEN] += double(float(residual[i])) * float(residual[i]);
        }
        for (int i = 0; i < COUNT; i++)
            hidden[i] = bf16(float(residual[i]) * float(weight[i % HIDDEN]) /
                             float(std::sqrt(squares[i / HIDDEN] / HIDDEN + EPSILON)));
    }
    return hidden;
}

int main()
{
    int ranks;
    check(cudaGetDeviceCount(&ranks));
    std::vector<nunacoll_comm_t> comms(ranks);
    check(nunacoll_comm_init_all(comms.data(), ranks, nullptr, nullptr));

    std::vector<bf16> weight(HIDDEN), input(COUNT), output(COUNT);
    for (int i = 0; i < HIDDEN; i++)
        weight[i] = bf16(1 + i % 7 / 16.0f);
    std::vector<Gpu> gpus(ranks);
    for (int rank = 0; rank < ranks; rank++) {
        Gpu &gpu = gpus[rank];
        check(cudaSetDevice(rank));
        check(cudaStreamCreateWithFlags(&gpu.stream, cudaStreamNonBlocking));
        for (bf16 **buffer : {&gpu.hidden, &gpu.partial, &gpu.residual, &gpu.weight})
            check(cudaMalloc(buffer, COUNT * sizeof(bf16)));
        check(cudaMemcpyAsync(gpu.weight, weight.data(), HIDDEN * sizeof(bf16),
                              cudaMemcpyHostToDevice, gpu.stream));
        capture_step(gpu, rank, comms[rank]);
    }

    bool right = true;
    for (int token = 0; token < TOKENS; token++) {
        for (int i = 0; i < COUNT; i++)
            input[i] = bf16(std::sin(0.37f * i * (token + 1)));
        // Every GPU gets its work before any is waited for.
        for (int rank = 0; rank < ranks; rank++) {
            check(cudaSetDevice(rank));
            check(cudaMemcpyAsync(gpus[rank].hidden, input.data(), COUNT * sizeof(bf16),
                                  cudaMemcpyHostToDevice, gpus[rank].stream));
            check(cudaGraphLaunch(gpus[rank].step, gpus[rank].stream));
        }
        std::vector<bf16> expected = step_on_host(input, weight, ranks);
        int wrong = 0;
        for (int rank = 0; rank < ranks; rank++) {
            check(cudaSetDevice(rank));
            check(cudaStreamSynchronize(gpus[rank].stream));
            // A dead or mismatched peer ends the kernels, and shows here.
            nunacoll_result_t error;
            check(nunacoll_comm_get_async_error(comms[rank], &error));
            check(error, comms[rank]);
            check(cudaMemcpy(output.data(), gpus[rank].hidden, COUNT * sizeof(bf16),
                             cudaMemcpyDeviceToHost));
            for (int i = 0; i < COUNT; i++)
                wrong += !(std::fabs(float(output[i]) - float(expected[i])) <= 1 / 32.0f);
        }
        printf("token %d: %d layers on %d GPUs, %d wrong values\n", token, LAYERS, ranks, wrong);
        right &= wrong == 0;
    }

    for (int rank = 0; rank < ranks; rank++) {
        check(cudaGraphExecDestroy(gpus[rank].step));
        check(nunacoll_comm_destroy(comms[rank]));
    }
    return right ? 0 : 1;
}
