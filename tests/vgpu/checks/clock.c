/* Floorplans, the cycle counter and the counters of inspect.h. */
#include "checks/fixture.h"

enum { SMS = 40, CHUNK = 4096 };

/* Each block stores its SM's id and the cycles that `code` took. */
#define TIMED(code)                                                                                \
    "mov.u32 %r1, %ctaid.x; mad.wide.u32 %b, %r1, 8, %b; mov.u32 %r2, %clock;" code                \
    "mov.u32 %r3, %clock; sub.u32 %r3, %r3, %r2; mov.u32 %r2, %smid; st.v2.u32 [%b], {%r2, %r3};"
#define FETCH "atom.add.u32 %r0, [%a], 0;"
#define USE "add.u32 %r0, %r0, 1;"

struct sample {
    uint32_t sm_id, cycles;
};

static void latency_is_charged_where_a_result_is_used(void)
{
    start("gpus=1 noise=0");
    struct sample *sample = pinned(sizeof *sample);
    struct launch shape = {.a = zeroed_on_gpu(4), .b = (uint64_t)sample};
    uint32_t trip = vgpu->cycles(0, 0, shape.a);
    OK(run(kernel(TIMED(FETCH "mov.u32 %r4, %r0;")), shape));
    assert_in_range(sample->cycles, 1, 20);
    OK(run(kernel(TIMED(FETCH "atom.add.u32 %r4, [%a], 0;" USE "add.u32 %r4, %r4, 1;")), shape));
    assert_in_range(sample->cycles, trip, trip + 20);
    OK(run(kernel(TIMED(FETCH "atom.add.u32 %r0, [%a], %r0;" USE)), shape));
    assert_in_range(sample->cycles, 2 * trip, 2 * trip + 20);
}

static void the_clock_shows_the_hidden_sides(void)
{
    start("gpus=2 sms=40 floorplan=hashed noise=0 seed=3");
    struct sample *samples = pinned(SMS * sizeof *samples);
    CUfunction probe = kernel(TIMED(FETCH USE));
    CUdeviceptr memory = zeroed_on_gpu(PAGE);
    int sms_on_one = 0, chunks_on_one = 0;
    unsigned highest_id = 0;
    for (CUdeviceptr chunk = memory; chunk < memory + PAGE; chunk += CHUNK) {
        OK(run(probe, (struct launch){SMS, 1, chunk, (uint64_t)samples}));
        chunks_on_one += vgpu->side_of_address(chunk);
        assert_int_equal(vgpu->side_of_address(chunk + CHUNK - 1), vgpu->side_of_address(chunk));
        for (int i = 0; i < SMS; i++) {
            bool far = vgpu->side_of_sm(0, samples[i].sm_id) != vgpu->side_of_address(chunk);
            assert_int_equal(samples[i].cycles > 400, far);
        }
    }
    for (int i = 0; i < SMS; i++) {
        sms_on_one += vgpu->side_of_sm(0, samples[i].sm_id);
        highest_id = MAX(highest_id, samples[i].sm_id);
    }
    assert_int_equal(chunks_on_one, PAGE / CHUNK / 2);
    assert_true(sms_on_one != SMS / 2 && sms_on_one > SMS / 4 && sms_on_one < SMS * 3 / 4);
    assert_true(highest_id >= SMS);

    int flipped_pages = 0;
    for (int page = 0; page < 16; page++)
        flipped_pages += vgpu->side_of_address(map_page(create_page(1), 2));
    assert_in_range(flipped_pages, 1, 15);
}

static void count_far_bytes(const struct vgpu_access *access, void *bytes)
{
    *(unsigned *)bytes += access->crossings > 0 ? access->bytes : 0;
}

static void launches_are_counted(void)
{
    start("gpus=2 floorplan=steerable");
    CUdeviceptr own = zeroed_on_gpu(PAGE), remote = map_page(create_page(1), 2);
    unsigned far_bytes = 0;
    vgpu->start_counting(count_far_bytes, &far_bytes);
    /* Two independent loads, then one that depends on them. Blocks fall on both sides. */
    OK(run(kernel("ld.u32 %r0, [%a]; ld.u32 %r1, [%a+4]; add.u32 %r0, %r0, %r1;"
                  "mad.wide.u32 %a, %r0, 4, %a; ld.u32 %r0, [%a+32]; bar.sync 0;"
                  "mad.wide.u32 %b, %t, 4, %b; st.u32 [%b], %r0; fence.acq_rel.sys;"),
           (struct launch){32, 64, own, remote}));
    OK(run(kernel("ld.u32 %r0, [%a];"), (struct launch){.a = remote}));
    const struct vgpu_counters *const *launches;
    assert_int_equal(vgpu->stop_counting(&launches), 2);

    const struct vgpu_counters *first = launches[0];
    assert_true(first->loads == 3 * 2048 && first->stores == 2048 && first->atomics == 0);
    assert_true(first->remote_bytes == 4 * 2048 && first->remote_loads == 0);
    assert_true(first->local_sectors == 2 && first->far_local_sectors == 2);
    assert_true(first->remote_sectors == 8 && first->remote_hops == 1);
    assert_true(first->block_barriers == 32 && first->system_fences == 64);
    assert_int_equal(first->least_trips_before_remote_store, 2);
    assert_int_equal(first->most_trips_before_remote_store, 2);
    assert_true(launches[1]->remote_loads == 1 && launches[1]->remote_hops == 2);

    unsigned expected = 4 * launches[1]->far_remote_sectors;
    for (unsigned id = 0; id < 256; id++)
        if (vgpu->side_of_sm(0, id) >= 0)
            expected += 64 * 4 * (3 * vgpu->crossings(0, id, own) + vgpu->crossings(0, id, remote));
    assert_int_equal(far_bytes, expected);
}

static void a_reply_is_a_second_hop(void)
{
    start("gpus=2");
    CUdeviceptr pages[] = {map_page(create_page(0), 2), map_page(create_page(1), 2)};
    OK(cuMemsetD8(pages[0], 0, 4));
    OK(cuMemsetD8(pages[1], 0, 4));
    OK(cuCtxSynchronize());
    vgpu->start_counting(NULL, NULL);
    use_gpu(1);
    OK(launch(kernel(AWAIT_A "st.relaxed.sys.u32 [%b], 1;"),
              (struct launch){1, 1, pages[1], pages[0]}));
    use_gpu(0);
    OK(run(kernel("st.relaxed.sys.u32 [%b], 1;" AWAIT_A),
           (struct launch){1, 1, pages[0], pages[1]}));
    use_gpu(1);
    OK(cuCtxSynchronize());
    const struct vgpu_counters *const *launches;
    assert_int_equal(vgpu->stop_counting(&launches), 2);
    assert_true(launches[0]->remote_hops == 2 && launches[1]->remote_hops == 2);
}

NUNA_TEST_MAIN("vgpu-clock", TEST(latency_is_charged_where_a_result_is_used),
               TEST(the_clock_shows_the_hidden_sides), TEST(launches_are_counted),
               TEST(a_reply_is_a_second_hop))
