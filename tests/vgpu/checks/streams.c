/* Streams, events, graphs, dependent launch, residency and deadlock. */
#include <time.h>
#include <unistd.h>

#include "checks/fixture.h"

enum { SEEDS = 40 };

/* Appends the digit %b to the number at %a. */
#define APPEND                                                                                     \
    "ld.u32 %r0, [%a]; cvt.u32.u64 %r1, %b; mad.lo.u32 %r0, %r0, 10, %r1; st.u32 [%a], %r0;"

static CUevent new_event(void)
{
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

static void append(uint32_t *number, int digit, CUstream stream)
{
    static CUfunction function;
    function = function ? function : kernel(APPEND);
    OK(launch(function, (struct launch){.a = (uint64_t)number, .b = digit, .stream = stream}));
}

static void append_three(void *number)
{
    REFUSED(cuCtxSynchronize(), NOT_PERMITTED);
    *(uint32_t *)number = *(uint32_t *)number * 10 + 3;
}

static void append_across_streams(uint32_t *number, CUstream first, CUstream second)
{
    CUevent event = new_event();
    append(number, 1, first);
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
    append(number, 2, second);
    OK(cuLaunchHostFunc(second, append_three, number));
    OK(cuEventRecord(event, second));
    OK(cuStreamWaitEvent(first, event, 0));
    append(number, 4, first);
    OK(cuEventDestroy(event));
}

static void only_events_order_streams(void)
{
    start("gpus=1 exact=on");
    CUstream first = new_stream(), second = new_stream();
    uint32_t *number = pinned(4), swapped = 0;
    for (unsigned seed = 0; seed < SEEDS; seed++, *number = 0) {
        reseed(seed);
        append_across_streams(number, first, second);
        OK(cuStreamSynchronize(first));
        assert_int_equal(*number, 1234);
        append(number, 5, first);
        append(number, 6, second);
        OK(cuCtxSynchronize());
        swapped += *number == 123465;
    }
    assert_in_range(swapped, 1, SEEDS - 1);
}

static void the_legacy_stream_orders_blocking_ones(void)
{
    start("gpus=1 exact=on");
    CUstream blocking;
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    uint32_t *number = pinned(4);
    for (unsigned seed = 0; seed < SEEDS; seed++, *number = 0) {
        reseed(seed);
        append(number, 1, blocking);
        append(number, 2, NULL);
        append(number, 3, blocking);
        OK(cuStreamSynchronize(NULL));
        assert_int_equal(*number, 123);
    }
}

static void graphs_replay_what_was_captured(void)
{
    start("gpus=1");
    CUstream first = new_stream(), second = new_stream();
    uint32_t *number = pinned(4);
    CUgraph graph;
    CUgraphExec instance;
    OK(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    append_across_streams(number, first, second);
    OK(cuStreamEndCapture(first, &graph));
    OK(cuGraphInstantiateWithFlags(&instance, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuCtxSynchronize());
    assert_int_equal(*number, 0);
    OK(cuGraphLaunch(instance, first));
    OK(cuGraphLaunch(instance, second));
    OK(cuGraphExecDestroy(instance));
    OK(cuStreamSynchronize(second));
    assert_int_equal(*number, 12341234);
}

static void captures_are_spoiled_as_on_a_gpu(void)
{
    start("gpus=1");
    CUstream first = new_stream(), second = new_stream();
    uint32_t *number = pinned(4);
    CUevent event = new_event();
    CUgraph graph;
    CUdeviceptr memory;
    REFUSED(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL), STREAM_CAPTURE_UNSUPPORTED);

    OK(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REFUSED(cuMemAlloc(&memory, 4), STREAM_CAPTURE_UNSUPPORTED);
    REFUSED(cuStreamEndCapture(first, &graph), STREAM_CAPTURE_INVALIDATED);

    OK(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAlloc(&memory, 4));
    REFUSED(cuStreamSynchronize(first), STREAM_CAPTURE_UNSUPPORTED);
    REFUSED(cuStreamEndCapture(first, &graph), STREAM_CAPTURE_INVALIDATED);

    OK(cuEventRecord(event, second));
    OK(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REFUSED(cuStreamWaitEvent(first, event, 0), STREAM_CAPTURE_ISOLATION);
    REFUSED(cuStreamEndCapture(first, &graph), STREAM_CAPTURE_INVALIDATED);

    OK(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
    append(number, 1, second);
    REFUSED(cuStreamEndCapture(first, &graph), STREAM_CAPTURE_UNJOINED);
}

/* Returns how often the second kernel read the word before the first had written it. */
static unsigned early_reads(const char *consumer, bool overlaps, bool captured)
{
    CUfunction first = kernel("griddepcontrol.launch_dependents;" STORE_B_AT_A);
    CUfunction second = kernel(consumer);
    CUstream stream = new_stream();
    uint32_t *words = pinned(8), early = 0;
    for (unsigned seed = 0; seed < SEEDS; seed++, words[0] = 0) {
        reseed(seed);
        if (captured)
            OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        struct launch shape = {
            .a = (uint64_t)words, .b = 1, .stream = stream, .overlaps = overlaps};
        OK(launch(first, shape));
        OK(launch(second, shape));
        if (captured) {
            CUgraph graph;
            CUgraphExec instance;
            OK(cuStreamEndCapture(stream, &graph));
            OK(cuGraphInstantiateWithFlags(&instance, graph, 0));
            OK(cuGraphLaunch(instance, stream));
        }
        OK(cuStreamSynchronize(stream));
        assert_int_equal(words[0], 1);
        early += words[1] == 0;
    }
    return early;
}

#define COPY_WORD "ld.u32 %r0, [%a]; st.u32 [%a+4], %r0;"

static void dependent_kernels_start_early_and_must_wait(void)
{
    start("gpus=1 exact=on memory=weak");
    for (int captured = 0; captured < 2; captured++) {
        assert_true(early_reads(COPY_WORD, true, captured) > 0);
        assert_int_equal(early_reads(COPY_WORD, false, captured), 0);
        assert_int_equal(early_reads("griddepcontrol.wait;" COPY_WORD, true, captured), 0);
    }
}

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static void waiting_kernels_rest_and_see_the_host(void)
{
    start("gpus=1");
    volatile uint32_t *flag = pinned(4);
    OK(launch(kernel(AWAIT_A), (struct launch){16, 256, (uint64_t)flag}));
    REFUSED(cuStreamQuery(NULL), NOT_READY);
    double before = cpu_seconds();
    sleep(1);
    assert_true(cpu_seconds() - before < 0.5);
    *flag = 1;
    OK(cuCtxSynchronize());
}

static void the_timer_and_events_follow_real_time(void)
{
    start("gpus=1");
    CUevent begin, end;
    float milliseconds;
    OK(cuEventCreate(&begin, 0));
    OK(cuEventCreate(&end, 0));
    uint64_t before = vgpu_real_ns();
    OK(cuEventRecord(begin, NULL));
    OK(launch(kernel("mov.u64 %x0, %globaltimer; add.u64 %x0, %x0, %a;"
                     "w: mov.u64 %x1, %globaltimer; setp.lt.u64 %p0, %x1, %x0; @%p0 bra w;"),
              (struct launch){.a = 30000000}));
    OK(cuEventRecord(end, NULL));
    OK(cuEventSynchronize(end));
    OK(cuEventElapsedTime(&milliseconds, begin, end));
    assert_in_range(milliseconds, 29, (vgpu_real_ns() - before) / 1000000 + 1);
}

static void blocks_that_are_not_resident_deadlock_with_a_report(void)
{
    start("gpus=1 sms=2 exact=on deadlock=1 seed=9");
    CUfunction meet = kernel("setp.eq.u32 %p0, %t, 0; @!%p0 bra rest; red.add.u32 [%a+8], 1;"
                             "mov.u32 %r1, %nctaid.x; w: ld.volatile.u32 %r0, [%a+8];"
                             "setp.lt.u32 %p0, %r0, %r1; @%p0 bra w; rest: bar.sync 0;");
    OK(run(meet, (struct launch){4, 512, zeroed_on_gpu(16)}));
    configure("resident=3");
    REFUSED(run(meet, (struct launch){4, 512, zeroed_on_gpu(16)}), LAUNCH_TIMEOUT);
    assert_true(reported("deadlock") && reported("seed 9"));
    assert_true(reported("3 are resident, 1 wait for room"));
    assert_true(reported("1 warps spin, 15 wait at a barrier"));
    assert_true(reported("(byte 8 of 16 on GPU 0), which holds 0x3, with `ld.volatile.u32"));
}

static void deadlocks_are_found_on_every_schedule(void)
{
    start("gpus=1 memory=weak exact=on deadlock=1");
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        reseed(seed);
        REFUSED(run(kernel(AWAIT_A), (struct launch){2, 256, zeroed_on_gpu(4)}), LAUNCH_TIMEOUT);
        OK(cuDevicePrimaryCtxReset(0));
    }
}

/* Returns the status of a kernel that waits for another, which is launched after `between`. */
static CUresult wait_across(void (*between)(CUstream), int other_streams)
{
    CUfunction waiter = kernel(AWAIT_A), setter = kernel(STORE_B_AT_A);
    struct launch shape = {.a = zeroed_on_gpu(4), .b = 1, .stream = new_stream()};
    OK(launch(waiter, shape));
    between(shape.stream);
    for (int i = 0; i < other_streams && cuStreamCreate(&shape.stream, 1) == CUDA_SUCCESS; i++) {
    }
    launch(setter, shape);
    CUresult result = cuCtxSynchronize();
    OK(cuDevicePrimaryCtxReset(0));
    return result;
}

static void queue_one(CUstream stream)
{
    cuLaunchHostFunc(stream, free, NULL);
}

static void queue_too_many(CUstream stream)
{
    for (int i = 0; i < 1024; i++)
        cuLaunchHostFunc(stream, free, NULL);
}

static void load_a_module(CUstream stream)
{
    (void)stream;
    cuModuleLoadData(&(CUmodule){0}, ".target sm_90");
}

static void stalls_are_those_of_a_real_driver(void)
{
    unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
    start("gpus=2 exact=on deadlock=1 stalls=off");
    OK(wait_across(queue_too_many, 8));
    OK(wait_across(load_a_module, 1));
    configure("stalls=on");
    OK(wait_across(queue_one, 7));
    REFUSED(wait_across(queue_one, 8), LAUNCH_TIMEOUT);
    REFUSED(wait_across(queue_too_many, 1), LAUNCH_TIMEOUT);
    REFUSED(wait_across(load_a_module, 1), LAUNCH_TIMEOUT);

    uint32_t *number = pinned(4), *spare = pinned(4);
    append(number, 1, new_stream());
    use_gpu(1);
    OK(cuMemFreeHost(spare));
    assert_int_equal(*number, 1);
}

NUNA_TEST_MAIN("vgpu-streams", TEST(only_events_order_streams),
               TEST(the_legacy_stream_orders_blocking_ones), TEST(graphs_replay_what_was_captured),
               TEST(captures_are_spoiled_as_on_a_gpu),
               TEST(dependent_kernels_start_early_and_must_wait),
               TEST(waiting_kernels_rest_and_see_the_host),
               TEST(the_timer_and_events_follow_real_time),
               TEST(blocks_that_are_not_resident_deadlock_with_a_report),
               TEST(deadlocks_are_found_on_every_schedule), TEST(stalls_are_those_of_a_real_driver))
