/* Memory that GPUs and processes share, multicast, and injected faults. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks/fixture.h"

#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static CUmemGenericAllocationHandle create_group(unsigned gpus)
{
    CUmemGenericAllocationHandle group;
    OK(cuMulticastCreate(&group, &(CUmulticastObjectProp){gpus, PAGE, BY_DESCRIPTOR}));
    return group;
}

/* Sends one handle, and receives the other process's. */
static CUmemGenericAllocationHandle trade(int channel, CUmemGenericAllocationHandle handle)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = (struct cmsghdr *)control;
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    OK(cuMemExportToShareableHandle(CMSG_DATA(header), handle, BY_DESCRIPTOR, 0));
    assert_int_equal(sendmsg(channel, &message, 0), 1);
    assert_int_equal(recvmsg(channel, &message, 0), 1);
    intptr_t fd = *(int *)CMSG_DATA(header);
    OK(cuMemImportFromShareableHandle(&handle, (void *)fd, BY_DESCRIPTOR));
    close((int)fd);
    return handle;
}

static void processes_share_memory_and_multicast(void)
{
    int channels[2], status = 0;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, channels), 0);
    int rank = fork() == 0, channel = channels[rank];
    close(channels[!rank]);
    start("gpus=2 deadlock=60");
    use_gpu(rank);
    CUmemGenericAllocationHandle page = create_page(rank), own_group = create_group(2);
    CUdeviceptr own = map_page(page, 2);
    OK(cuMemsetD8(own, 0, PAGE));
    OK(cuCtxSynchronize());
    CUmemGenericAllocationHandle other_group = trade(channel, own_group);
    CUmemGenericAllocationHandle group = rank ? other_group : own_group;
    OK(cuMulticastAddDevice(group, rank));
    OK(cuMulticastBindMem(group, 0, page, 0, PAGE, 0));
    CUdeviceptr all = map_page(group, 2), other = map_page(trade(channel, page), 2);

    OK(run(kernel("red.relaxed.sys.add.u32 [%b], 7; multimem.red.relaxed.sys.add.u32 [%c+4], 1;"
                  "w: ld.relaxed.sys.v2.u32 {%r0, %r1}, [%a]; add.u32 %r0, %r0, %r1;"
                  "setp.ne.u32 %p0, %r0, 9; @%p0 bra w;"),
           (struct launch){.a = own, .b = other, .c = all}));
    assert_int_equal(read_word(own + 4), 2);
    if (rank == 0)
        wait(&status);
    assert_int_equal(status, 0);
}

static void the_switch_stores_and_reduces(void)
{
    start("gpus=3");
    CUmemGenericAllocationHandle group = create_group(3);
    CUdeviceptr pages[3];
    for (int gpu = 0; gpu < 3; gpu++)
        OK(cuMulticastAddDevice(group, gpu));
    for (int gpu = 0; gpu < 3; gpu++) {
        CUmemGenericAllocationHandle page = create_page(gpu);
        OK(cuMulticastBindMem(group, 0, page, 0, PAGE, 0));
        pages[gpu] = map_page(page, 3);
        /* bf16 pairs: 256 + 1 + 1, which needs a wider accumulator, and 2 + 2 + 2. */
        OK(cuMemsetD32(pages[gpu], gpu ? 0x40003f80 : 0x40004380, 1));
    }
    struct launch shape = {.a = map_page(group, 3)};
    OK(run(kernel("multimem.ld_reduce.add.acc::f32.bf16x2 %r0, [%a]; st.u32 [%a+4], %r0;"
                  "multimem.ld_reduce.max.u32 %r0, [%a]; multimem.st.u32 [%a+8], %r0;"),
           shape));
    for (int gpu = 0; gpu < 3; gpu++) {
        assert_int_equal(read_word(pages[gpu] + 4), 0x40c04381);
        assert_int_equal(read_word(pages[gpu] + 8), 0x40004380);
    }
    REFUSED(run(kernel("ld.u32 %r0, [%a];"), shape), ILLEGAL_ADDRESS);
}

static atomic_bool joining;

static void *join_late(void *group)
{
    usleep(50000);
    joining = true;
    OK(cuMulticastAddDevice(*(CUmemGenericAllocationHandle *)group, 1));
    return NULL;
}

static void binding_waits_for_the_whole_group(void)
{
    start("gpus=2");
    CUmemGenericAllocationHandle group = create_group(2);
    OK(cuMulticastAddDevice(group, 0));
    pthread_t thread;
    pthread_create(&thread, NULL, join_late, &group);
    OK(cuMulticastBindMem(group, 0, create_page(0), 0, PAGE, 0));
    assert_true(joining);
    pthread_join(thread, NULL);
}

static void writes_to_one_peer_are_dropped_or_corrupted(void)
{
    start("gpus=3 drop-writes=0:1 corrupt-writes=0:2");
    const uint32_t expected[] = {4, 0xdbdbdbdb, 5};
    for (int gpu = 0; gpu < 3; gpu++) {
        CUdeviceptr page = map_page(create_page(gpu), 3);
        OK(run(kernel(STORE_B_AT_A), (struct launch){.a = page, .b = 4}));
        assert_int_equal(read_word(page), expected[gpu]);
    }
}

static void the_driver_fails_when_told(void)
{
    CUdeviceptr memory;
    configure("driver=broken");
    REFUSED(cuInit(0), SYSTEM_DRIVER_MISMATCH);
    start("driver=up gpus=2 mig=on sms=10,6");
    configure("fail-call=2");
    uint64_t calls = vgpu->driver_calls();
    OK(cuCtxSynchronize());
    REFUSED(cuCtxSynchronize(), UNKNOWN);
    assert_int_equal(vgpu->driver_calls(), calls + 2);
    configure("fail-call=cuMemAlloc:1");
    OK(cuMemAllocAsync(&memory, 4, NULL));
    REFUSED(cuMemAlloc(&memory, 4), OUT_OF_MEMORY);
    OK(cuMemAlloc(&memory, 4));
    assert_int_equal(vgpu->live_objects().mappings, 2);

    int buses[2], sms[2], reachable;
    for (int gpu = 0; gpu < 2; gpu++) {
        OK(cuDeviceGetAttribute(&buses[gpu], CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, gpu));
        OK(cuDeviceGetAttribute(&sms[gpu], CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu));
    }
    OK(cuDeviceCanAccessPeer(&reachable, 0, 1));
    assert_true(buses[0] == buses[1] && sms[0] == 10 && sms[1] == 6 && !reachable);
    configure("driver=shut-down");
    REFUSED(cuMemFree(memory), DEINITIALIZED);
}

NUNA_TEST_MAIN("vgpu-peers", TEST(processes_share_memory_and_multicast),
               TEST(the_switch_stores_and_reduces), TEST(binding_waits_for_the_whole_group),
               TEST(writes_to_one_peer_are_dropped_or_corrupted), TEST(the_driver_fails_when_told))
