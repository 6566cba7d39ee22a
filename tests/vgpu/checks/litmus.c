/* Litmus tests: under weak memory, what PTX allows must show, and what it forbids must not. */
#include <stdio.h>

#include "checks/fixture.h"

enum { SEEDS = 400, MOST_THREADS = 3 };
enum { FORBIDDEN, ALLOWED };

/* The outcome is that every thread leaves %p0 true. Each is a kernel of its own. */
struct litmus {
    int verdict;
    const char *gpus; /* a digit for each thread */
    const char *threads[MOST_THREADS];
};

#define MEET(name, counter)                                                                        \
    "red.relaxed.sys.add.u32 " counter ", 1;" name ": ld.relaxed.sys.u32 %r9, " counter ";"        \
    "setp.lt.u32 %p9, %r9, %r8; @%p9 bra " name ";"

/* The threads meet before and after, since the start and end of a kernel order everything. */
static CUfunction load_thread(const char *code)
{
    char body[1024];
    snprintf(body, sizeof body, "cvt.u32.u64 %%r8, %%c; mov.pred %%p0, -1; %s %s %s %s",
             MEET("before", "[%a+512]"), code, MEET("after", "[%a+640]"),
             "@%p0 red.relaxed.sys.add.u32 [%a+768], 1;");
    return kernel(body);
}

static int count_outcomes(const struct litmus *test, uint64_t *digest)
{
    size_t count = strlen(test->gpus);
    CUdeviceptr memory = map_page(create_page(0), MOST_THREADS);
    CUfunction functions[MOST_THREADS];
    CUstream streams[MOST_THREADS];
    for (size_t i = 0; i < count; i++) {
        use_gpu(test->gpus[i] - '0');
        functions[i] = load_thread(test->threads[i]);
        streams[i] = new_stream();
    }
    int seen = 0;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        OK(cuMemsetD8(memory, 0, 1024));
        OK(cuCtxSynchronize());
        reseed(seed);
        for (size_t i = 0; i < count; i++) {
            use_gpu(test->gpus[i] - '0');
            OK(launch(functions[i],
                      (struct launch){.a = memory, .c = count, .stream = streams[i]}));
        }
        for (size_t i = 0; i < count; i++)
            OK(cuStreamSynchronize(streams[i]));
        *digest = vgpu_hash(*digest, vgpu->schedule_digest());
        seen += read_word(memory + 768) == count;
    }
    return seen;
}

static void check(const struct litmus *test)
{
    start("gpus=3 memory=weak exact=on deadlock=1");
    assert_int_equal(count_outcomes(test, &(uint64_t){0}) > 0, test->verdict);
}

#define LITMUS(name, verdict, gpus, ...)                                                           \
    static void name(void)                                                                         \
    {                                                                                              \
        check(&(struct litmus){verdict, gpus, {__VA_ARGS__}});                                     \
    }

#define X "[%a]"
#define Y "[%a+128]"
#define Z "[%a+256]"
#define WEAK "weak"
#define RELAXED "relaxed.sys"
#define SET(order, place) "st." order ".u32 " place ", 1;"
#define AWAIT(order, place)                                                                        \
    "{ w: ld." order ".u32 %r0, " place "; setp.eq.u32 %p1, %r0, 0; @%p1 bra w; }"
#define READS(value, order, place)                                                                 \
    "ld." order ".u32 %r0, " place "; setp.eq.and.u32 %p0, %r0, " #value ", %p0;"
#define FENCE(kind) "fence." kind ";"

/* Message passing: the flag Y is seen, and the data X is not. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are strings that join
#define MESSAGE(name, verdict, gpus, release, acquire)                                             \
    LITMUS(name, verdict, gpus, SET(WEAK, X) release, acquire READS(0, WEAK, X))
// NOLINTEND(bugprone-macro-parentheses)
#define FENCED(name, verdict, gpus, kind)                                                          \
    MESSAGE(name, verdict, gpus, FENCE(kind) SET(RELAXED, Y), AWAIT(RELAXED, Y) FENCE(kind))

MESSAGE(a_relaxed_flag_passes_its_data, ALLOWED, "01", SET(RELAXED, Y), AWAIT(RELAXED, Y))
MESSAGE(release_alone_is_not_enough, ALLOWED, "01", SET("release.sys", Y), AWAIT(RELAXED, Y))
MESSAGE(acquire_alone_is_not_enough, ALLOWED, "01", SET(RELAXED, Y), AWAIT("acquire.sys", Y))
MESSAGE(release_and_acquire_order, FORBIDDEN, "01", SET("release.sys", Y), AWAIT("acquire.sys", Y))
MESSAGE(a_releasing_atomic_orders, FORBIDDEN, "01", "red.release.sys.add.u32 " Y ", 1;",
        AWAIT("acquire.sys", Y))
MESSAGE(a_relaxed_atomic_does_not, ALLOWED, "01", "red.relaxed.sys.add.u32 " Y ", 1;",
        AWAIT("acquire.sys", Y))
FENCED(system_fences_order_two_gpus, FORBIDDEN, "01", "acq_rel.sys")
FENCED(gpu_fences_do_not_order_two_gpus, ALLOWED, "01", "acq_rel.gpu")
FENCED(gpu_fences_order_two_blocks, FORBIDDEN, "00", "acq_rel.gpu")
FENCED(block_fences_do_not_order_two_blocks, ALLOWED, "00", "acq_rel.cta")

/* Store buffering: neither thread sees the other's store. */
#define BUFFERING(name, verdict, gpus, fence)                                                      \
    LITMUS(name, verdict, gpus, SET(RELAXED, X) fence READS(0, RELAXED, Y),                        \
           SET(RELAXED, Y) fence READS(0, RELAXED, X))

BUFFERING(loads_pass_stores, ALLOWED, "01", "")
BUFFERING(sequential_fences_stop_that, FORBIDDEN, "01", FENCE("sc.sys"))
BUFFERING(sequential_fences_stop_that_on_one_gpu, FORBIDDEN, "00", FENCE("sc.gpu"))

LITMUS(a_word_never_goes_back, FORBIDDEN, "01", SET(RELAXED, X),
       AWAIT(RELAXED, X) READS(0, RELAXED, X))
LITMUS(a_word_never_goes_back_after_a_gpu_fence, FORBIDDEN, "00",
       SET(RELAXED, X) FENCE("acq_rel.gpu"), AWAIT(RELAXED, X) READS(0, RELAXED, X))
LITMUS(a_thread_sees_its_own_store, FORBIDDEN, "0", SET(WEAK, X) READS(0, WEAK, X))
LITMUS(stores_to_a_word_keep_their_order, FORBIDDEN, "01",
       "st.relaxed.sys.u32 " X ", 2;" SET(RELAXED, X) SET("release.sys", Y),
       AWAIT("acquire.sys", Y) READS(2, RELAXED, X))

/* Causality through a third thread. */
LITMUS(what_was_seen_is_released_too, FORBIDDEN, "012", SET(RELAXED, X),
       AWAIT(RELAXED, X) SET("release.sys", Y), AWAIT("acquire.sys", Y) READS(0, RELAXED, X))
LITMUS(relaxed_threads_may_disagree, ALLOWED, "012", SET(RELAXED, X),
       AWAIT(RELAXED, X) SET(RELAXED, Y), AWAIT(RELAXED, Y) READS(0, RELAXED, X))
LITMUS(order_passes_from_a_gpu_to_the_system, FORBIDDEN, "001", SET(WEAK, X) SET("release.gpu", Y),
       AWAIT("acquire.gpu", Y) SET("release.sys", Z), AWAIT("acquire.sys", Z) READS(0, WEAK, X))
LITMUS(order_passes_from_the_system_to_a_gpu, FORBIDDEN, "011", SET(WEAK, X) SET("release.sys", Y),
       AWAIT("acquire.sys", Y) SET("release.gpu", Z), AWAIT("acquire.gpu", Z) READS(0, WEAK, X))

/* Tearing: the second half has come, and the first has not. */
#define TEARING(name, verdict, store, load)                                                        \
    LITMUS(name, verdict, "01", ".reg .b128 q; mov.u64 %x0, 1; mov.b128 q, {%x0, %x0};" store,     \
           ".reg .b128 q; w:" load                                                                 \
           "setp.eq.u64 %p1, %x1, 0; @%p1 bra w; setp.eq.u64 %p0, %x0, 0;")
#define STORE_WHOLE "st.relaxed.sys.b128 [%a], q;"
#define LOAD_WHOLE "ld.relaxed.sys.b128 q, [%a]; mov.b128 {%x0, %x1}, q;"

TEARING(a_vector_store_tears, ALLOWED, "st.relaxed.sys.v2.u64 [%a], {%x0, %x0};", LOAD_WHOLE)
TEARING(a_vector_load_tears, ALLOWED, STORE_WHOLE, "ld.relaxed.sys.v2.u64 {%x0, %x1}, [%a];")
TEARING(b128_never_tears, FORBIDDEN, STORE_WHOLE, LOAD_WHOLE)

static const struct litmus racy = {
    ALLOWED, "01", {SET(WEAK, X) SET(RELAXED, Y), AWAIT(RELAXED, Y) READS(0, WEAK, X)}};

static void seeds_replay_exactly(void)
{
    uint64_t first = 0, second = 0;
    start("gpus=3 memory=weak exact=on");
    int seen = count_outcomes(&racy, &first);
    assert_in_range(seen, 1, SEEDS - 1);
    assert_int_equal(count_outcomes(&racy, &second), seen);
    assert_int_equal(first, second);
}

static void ordered_memory_takes_no_freedom(void)
{
    start("gpus=3 exact=on");
    assert_int_equal(count_outcomes(&racy, &(uint64_t){0}), 0);
}

NUNA_TEST_MAIN("vgpu-litmus", TEST(a_relaxed_flag_passes_its_data),
               TEST(release_alone_is_not_enough), TEST(acquire_alone_is_not_enough),
               TEST(release_and_acquire_order), TEST(a_releasing_atomic_orders),
               TEST(a_relaxed_atomic_does_not), TEST(system_fences_order_two_gpus),
               TEST(gpu_fences_do_not_order_two_gpus), TEST(gpu_fences_order_two_blocks),
               TEST(block_fences_do_not_order_two_blocks), TEST(loads_pass_stores),
               TEST(sequential_fences_stop_that), TEST(sequential_fences_stop_that_on_one_gpu),
               TEST(a_word_never_goes_back), TEST(a_word_never_goes_back_after_a_gpu_fence),
               TEST(a_thread_sees_its_own_store), TEST(stores_to_a_word_keep_their_order),
               TEST(what_was_seen_is_released_too), TEST(relaxed_threads_may_disagree),
               TEST(order_passes_from_a_gpu_to_the_system),
               TEST(order_passes_from_the_system_to_a_gpu), TEST(a_vector_store_tears),
               TEST(a_vector_load_tears), TEST(b128_never_tears), TEST(seeds_replay_exactly),
               TEST(ordered_memory_takes_no_freedom))
