/* One suite for every back end, through the public API alone. NUNACOLL_BACKEND picks the back end,
 * and vgpu-run puts virtual GPUs under it. */
#include "tests/collectives/suite.h"

#include <stdio.h>

enum {
    ALL_REDUCE = 1 << NUNACOLL_ALL_REDUCE,
    FUSED = 1 << NUNACOLL_ALL_REDUCE_RMSNORM,
    WINDOWED = (1 << TRIAL_WINDOW_COLLECTIVES) - 1,
    PLAIN = (1 << TRIAL_COLLECTIVES) - 1,
    SAME_FOR_ALL = ALL_REDUCE | FUSED | 1 << NUNACOLL_ALL_GATHER | 1 << NUNACOLL_BROADCAST,
    SMALL_COUNT = 5,
    LARGER_COUNT = 520,
};

const struct algorithm suite_algorithms[ALGORITHMS] = {
    [ONE_SHOT_LL] = {"one-shot-ll", .on_gpus = PLAIN, .on_host = PLAIN | FUSED},
    [ONE_SHOT_SENTINEL] = {"one-shot-sentinel", ALL_REDUCE | FUSED | 1 << NUNACOLL_REDUCE_SCATTER,
                           .float_sums_only = true},
    [ONE_SHOT_BULK] = {"one-shot-bulk", .on_gpus = PLAIN, .on_host = PLAIN | FUSED},
    [TWO_SHOT_SENTINEL] = {"two-shot-sentinel", ALL_REDUCE | FUSED, .float_sums_only = true},
    [TWO_SHOT] = {"two-shot", .on_gpus = ALL_REDUCE | FUSED, .on_host = ALL_REDUCE | FUSED},
    [ONE_SHOT_MULTICAST] = {"one-shot-multicast", SAME_FOR_ALL, SAME_FOR_ALL, .multicast = true},
    [TWO_SHOT_MULTICAST] = {"two-shot-multicast", ALL_REDUCE | FUSED, ALL_REDUCE | FUSED,
                            .multicast = true},
    [IN_SWITCH] = {"in-switch", ALL_REDUCE, .float_sums_only = true, .multicast = true,
                   .any_order = true},
    [ZERO_COPY] = {"zero-copy", WINDOWED, WINDOWED, .windowed = true},
};

size_t suite_scale(size_t full, size_t emulated)
{
    return rig_platform()->emulated ? emulated : full;
}

bool suite_on_host(void)
{
    return rig_platform()->backend == NUNACOLL_BACKEND_HOST;
}

void suite_run(int nranks, const char *settings, const void *context, rig_body body)
{
    struct rig_options options = {
        .nranks = nranks, .mode = RIG_PROCESSES, .settings = settings, .context = context};
    if (!rig_can_run(&options))
        options.mode = RIG_THREADS;
    rig_run(&options, body);
}

bool suite_algorithm_has(const struct algorithm *algorithm, nunacoll_collective_t collective)
{
    return (suite_on_host() ? algorithm->on_host : algorithm->on_gpus) >> collective & 1;
}

bool suite_algorithm_runs(const struct algorithm *algorithm, int nranks)
{
    const struct rig_platform *platform = rig_platform();
    if (suite_on_host())
        return algorithm->on_host != 0;
    return !algorithm->multicast || (platform->multicast && platform->gpus >= nranks);
}

void suite_run_forced(const struct algorithm *algorithm, int nranks, const char *settings,
                      rig_body body)
{
    char all[256];
    snprintf(all, sizeof all, "ALGO=%s%s%s%s", algorithm->name,
             algorithm->any_order ? ",FAST_MATH=1" : "", settings ? "," : "",
             settings ? settings : "");
    suite_run(nranks, all, algorithm, body);
}

void suite_run_each_forced(nunacoll_collective_t collective, int nranks, const char *settings,
                           rig_body body)
{
    for (int i = 0; i < ALGORITHMS; i++) {
        const struct algorithm *algorithm = &suite_algorithms[i];
        if (!algorithm->any_order && suite_algorithm_has(algorithm, collective) &&
            suite_algorithm_runs(algorithm, nranks))
            suite_run_forced(algorithm, nranks, settings, body);
    }
}

struct arena suite_arena_for_forced(struct rig_rank *rank, size_t bytes)
{
    const struct algorithm *algorithm = rank->context;
    return algorithm->windowed ? arena_make_window(rank, bytes) : arena_make(rank, bytes);
}

size_t suite_room_for_each_collective(int nranks)
{
    return trial_room(LARGER_COUNT * sizeof(float), nranks);
}

void suite_try_each_collective(struct rig_rank *rank, const struct arena *arena, unsigned serial)
{
    struct trial trial = {.kind = DATA_CANCELLING, .serial = serial, .arena = arena};
    int collectives = arena->window ? TRIAL_WINDOW_COLLECTIVES : TRIAL_COLLECTIVES;
    for (int collective = 0; collective < collectives; collective++) {
        for (int in_place = 0; in_place < 2; in_place++) {
            bool larger = (in_place + rank->nranks) % 2;
            trial.collective = collective;
            trial.type = in_place ? NUNACOLL_BFLOAT16 : NUNACOLL_FLOAT32;
            trial.count = larger ? LARGER_COUNT : SMALL_COUNT;
            trial.in_place = in_place && !(arena->window && collective == NUNACOLL_ALL_TO_ALL);
            trial.skewed = trial.serial % 3 == 0;
            trial_run(rank, &trial);
        }
    }
}

#define SUITE_ENTRY(name) cmocka_unit_test(name),

NUNA_TEST_MAIN("collectives", SUITE_TESTS(SUITE_ENTRY))
