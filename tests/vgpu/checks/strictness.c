/* What a real GPU or driver refuses, vgpu refuses. What it does not know ends the process. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks/fixture.h"

static void the_host_cannot_touch_device_memory(void)
{
    start("gpus=1");
    *(volatile char *)zeroed_on_gpu(16) = 1;
}

static void fresh_memory_is_poisoned_and_memsets_are_late(void)
{
    start("gpus=1 exact=on");
    CUdeviceptr memory;
    OK(cuMemAlloc(&memory, 100000));
    assert_int_equal(read_word(memory + 50000), 0xdbdbdbdb);
    OK(cuMemsetD8(memory + 1, 7, 99998));
    assert_int_equal(read_word(memory), 0x070707db);
    assert_int_equal(read_word(memory + 70000), 0x07070707);
    assert_int_equal(read_word(memory + 99996), 0xdb070707);
    REFUSED(cuMemsetD8(memory + 1, 0, 100000), INVALID_VALUE);
    REFUSED(cuMemsetD32(memory + 2, 0, 1), INVALID_VALUE);

    uint32_t *word = pinned(4);
    OK(cuMemsetD32Async((CUdeviceptr)word, 5, 1, NULL));
    assert_int_equal(*word, 0);
    OK(cuCtxSynchronize());
    assert_int_equal(*word, 5);
}

static void calls_need_init_and_a_context(void)
{
    CUdeviceptr memory;
    REFUSED(cuMemAlloc(&memory, 4), NOT_INITIALIZED);
    OK(cuInit(0));
    REFUSED(cuMemAlloc(&memory, 4), INVALID_CONTEXT);
    use_gpu(0);
    CUstream stream = new_stream();
    CUfunction function = kernel("");
    OK(cuStreamDestroy(stream));
    REFUSED(cuStreamSynchronize(stream), INVALID_HANDLE);
    use_gpu(1);
    REFUSED(launch(function, (struct launch){0}), INVALID_HANDLE);
    OK(cuDevicePrimaryCtxRelease(1));
    REFUSED(cuMemAlloc(&memory, 4), CONTEXT_IS_DESTROYED);
}

static void a_forked_child_has_no_cuda(void)
{
    start("gpus=1");
    if (fork() == 0)
        _exit(cuInit(0) == CUDA_ERROR_NOT_INITIALIZED && cuCtxSynchronize() ? 0 : 1);
    int status;
    wait(&status);
    assert_int_equal(status, 0);
    OK(run(kernel(""), (struct launch){0}));
}

static void expect_fault(const char *body, uint64_t address, CUresult error, const char *report)
{
    assert_int_equal(run(kernel(body), (struct launch){.a = address}), error);
    assert_true(reported(report));
    assert_int_equal(cuMemAlloc(&(CUdeviceptr){0}, 4), error);
    OK(cuDevicePrimaryCtxReset(0));
}

static void bad_accesses_fail_the_context(void)
{
    const CUresult illegal = CUDA_ERROR_ILLEGAL_ADDRESS;
    start("gpus=1 seed=77");
    OK(run(kernel("ld.u32 %r0, [%a+96];"), (struct launch){.a = zeroed_on_gpu(102)}));
    expect_fault("ld.u32 %r0, [%a+100];", zeroed_on_gpu(102), illegal, "outside every allocation");
    assert_true(reported("ld.u32 %r0, [%a+100]") && reported("seed 77"));
    expect_fault("st.u8 [%a+-1], %r0;", zeroed_on_gpu(8), illegal, "a write of 1 bytes");
    expect_fault("ld.v2.u32 {%r0, %r1}, [%a+4];", zeroed_on_gpu(64), CUDA_ERROR_MISALIGNED_ADDRESS,
                 "misaligned");
    expect_fault("ld.u16 %r0, [%a];", (uint64_t)&vgpu, illegal, "a read of 2 bytes");
    expect_fault(".shared .u32 s[4]; st.shared.u32 [s+16], 0;", 0, illegal, "shared memory");
    expect_fault(".local .u32 l[4]; st.local.u32 [l+16], 0;", 0, illegal, "local memory");
    expect_fault("multimem.st.u32 [%a], %r0;", zeroed_on_gpu(4), illegal, "not of a multicast");
    expect_fault("trap;", 0, CUDA_ERROR_LAUNCH_FAILED, "trapped");
    expect_fault("bar.warp.sync 2;", 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "member mask");
    CUdeviceptr freed = zeroed_on_gpu(8);
    OK(cuMemFreeAsync(freed, NULL));
    expect_fault("ld.u64 %x0, [%a];", freed, illegal, "a read of 8 bytes");
}

static void peers_need_access(void)
{
    start("gpus=8 links=cube-mesh");
    CUcontext owner;
    OK(cuCtxGetCurrent(&owner));
    CUdeviceptr plain = zeroed_on_gpu(4), mapped = map_page(create_page(0), 2);
    use_gpu(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(run(kernel(STORE_B_AT_A), (struct launch){.a = plain}));
    OK(run(kernel(STORE_B_AT_A), (struct launch){.a = mapped}));
    use_gpu(2);
    REFUSED(run(kernel(STORE_B_AT_A), (struct launch){.a = plain}), ILLEGAL_ADDRESS);
    use_gpu(3);
    REFUSED(run(kernel(STORE_B_AT_A), (struct launch){.a = mapped}), ILLEGAL_ADDRESS);
    use_gpu(5);
    REFUSED(cuCtxEnablePeerAccess(owner, 0), PEER_ACCESS_UNSUPPORTED);
    const CUmemAccessDesc wish = {{CU_MEM_LOCATION_TYPE_DEVICE, 5}, CU_MEM_ACCESS_FLAGS_PROT_READ};
    REFUSED(cuMemSetAccess(mapped, PAGE, &wish, 1), INVALID_DEVICE);
}

static void mappings_follow_the_rules(void)
{
    start("gpus=1");
    CUmemGenericAllocationHandle page = create_page(0), again;
    CUdeviceptr address = map_page(page, 1);
    REFUSED(cuMemMap(address, PAGE, 0, page, 0), INVALID_VALUE);
    REFUSED(cuMemUnmap(address, PAGE / 2), INVALID_VALUE);
    REFUSED(cuMemAddressFree(address, PAGE), INVALID_VALUE);
    OK(cuMemRelease(page));
    REFUSED(cuMemRelease(page), INVALID_VALUE);
    OK(cuMemRetainAllocationHandle(&again, (void *)address));
    assert_int_equal(again, page);
    OK(cuMemRelease(again));
    OK(cuMemUnmap(address, PAGE));
    OK(cuMemAddressFree(address, PAGE));
    struct vgpu_live_objects live = vgpu->live_objects();
    assert_int_equal(live.handles + live.mappings + live.reservations, 0);
}

static void launches_must_fit(void)
{
    start("gpus=1");
    CUfunction function = kernel("");
    REFUSED(launch(function, (struct launch){.threads = 1025}), INVALID_VALUE);
    REFUSED(launch(function, (struct launch){.shared_bytes = 50000}), INVALID_VALUE);
    OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 50000));
    OK(run(function, (struct launch){.shared_bytes = 50000}));
    CUmodule module;
    REFUSED(cuModuleLoadData(&module, ".version 8.7\n.target sm_100\n"), NO_BINARY_FOR_GPU);
    REFUSED(cuModuleLoadData(&module, "no module"), INVALID_IMAGE);
}

static void visible_devices_are_permuted_or_named(void)
{
    int channel[2];
    CUuuid third, seen;
    assert_int_equal(pipe(channel), 0);
    if (fork() == 0) {
        start("");
        OK(cuDeviceGetUuid(&third, 3));
        _exit(write(channel[1], &third, sizeof third) < 0);
    }
    assert_int_equal(read(channel[0], &third, sizeof third), sizeof third);
    char list[64], bus[16];
    const unsigned char *bytes = (const unsigned char *)third.bytes;
    snprintf(list, sizeof list, "5,GPU-%02x%02x%02x,9,1", bytes[0], bytes[1], bytes[2]);
    setenv("CUDA_VISIBLE_DEVICES", list, 1);
    start("");
    int count;
    OK(cuDeviceGetCount(&count));
    assert_int_equal(count, 2);
    OK(cuDeviceGetUuid(&seen, 1));
    assert_memory_equal(&seen, &third, sizeof seen);
    OK(cuDeviceGetPCIBusId(bus, sizeof bus, 0));
    assert_string_equal(bus, "0000:27:00.0");
}

static void symbols_are_chosen_by_version(void)
{
    void *function;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress("cuMemAlloc", &function, 3020, 0, &status));
    assert_ptr_equal(function, cuMemAlloc);
    OK(cuGetProcAddress("cuMemAlloc", &function, 2000, 0, &status));
    assert_true(!function && status != CU_GET_PROC_ADDRESS_SUCCESS);
    assert_true(reported("unknown symbol cuMemAlloc at version 2000"));
}

static void an_unknown_instruction_is_fatal(void)
{
    start("gpus=1");
    launch(kernel("sad.u32 %r0, %r1, %r2, %r3;"), (struct launch){0});
}

static void an_unknown_modifier_is_fatal(void)
{
    start("gpus=1");
    launch(kernel("add.sat.s32 %r0, %r1, %r2;"), (struct launch){0});
}

NUNA_TEST_MAIN("vgpu-strictness", DYING_TEST(the_host_cannot_touch_device_memory, SIGSEGV, NULL),
               TEST(fresh_memory_is_poisoned_and_memsets_are_late),
               TEST(calls_need_init_and_a_context), TEST(a_forked_child_has_no_cuda),
               TEST(bad_accesses_fail_the_context), TEST(peers_need_access),
               TEST(mappings_follow_the_rules), TEST(launches_must_fit),
               TEST(visible_devices_are_permuted_or_named), TEST(symbols_are_chosen_by_version),
               DYING_TEST(an_unknown_instruction_is_fatal, SIGABRT, "unknown instruction"),
               DYING_TEST(an_unknown_modifier_is_fatal, SIGABRT, "unknown modifier 'sat'"))
