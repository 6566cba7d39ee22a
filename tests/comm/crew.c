#include "tests/comm/crew.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/harness.h"
#include "tests/support/rig_device.h"

enum { LIBRARY_TIMEOUT_SECONDS = 120, RUN_TIMEOUT_SECONDS = 400, POLL_MICROSECONDS = 300 };

static struct stage {
    struct crew crew;
    nunacoll_unique_id_t id;
    _Atomic pid_t pids[CREW_MAX_RANKS];
    atomic_uint arrivals, signals;
    uint64_t values[CREW_MAX_RANKS];
} * stage;

static void *buffer_of_process;

static bool survives(int rank)
{
    return !(stage->crew.doomed >> rank & 1);
}

void crew_meet(struct rig_rank *rank)
{
    (void)rank;
    unsigned count = stage->crew.nranks - __builtin_popcount(stage->crew.doomed);
    unsigned goal = (stage->arrivals++ / count + 1) * count;
    while (stage->arrivals < goal)
        usleep(POLL_MICROSECONDS);
}

void crew_signal(int number)
{
    stage->signals |= 1u << number;
}

void crew_await(int number)
{
    while (!(stage->signals >> number & 1))
        usleep(POLL_MICROSECONDS);
}

pid_t crew_pid(int rank)
{
    while (!stage->pids[rank])
        usleep(POLL_MICROSECONDS);
    return stage->pids[rank];
}

void crew_renew_id(struct rig_rank *rank)
{
    crew_meet(rank);
    if (rank->seat->index == __builtin_ctz(~stage->crew.doomed))
        RIG_OK(rank, nunacoll_get_unique_id(&stage->id));
    crew_meet(rank);
    rank->id = stage->id;
}

void crew_check_same(struct rig_rank *rank, uint64_t value, const char *what)
{
    stage->values[rank->seat->index] = value;
    crew_meet(rank);
    for (int other = 0; other < stage->crew.nranks; other++)
        RIG_CHECK(rank, !survives(other) || stage->values[other] == value,
                  "%s is %llu here, and %llu on rank %d (last error: %s)", what,
                  (unsigned long long)value, (unsigned long long)stage->values[other], other,
                  nunacoll_last_error(NULL));
    crew_meet(rank);
}

bool crew_any(struct rig_rank *rank, bool mine)
{
    stage->values[rank->seat->index] = mine;
    crew_meet(rank);
    bool any = false;
    for (int other = 0; other < stage->crew.nranks; other++)
        any |= survives(other) && stage->values[other];
    crew_meet(rank);
    return any;
}

nunacoll_result_t crew_init(struct rig_rank *rank)
{
    return nunacoll_comm_init_rank(&rank->comm, rank->nranks, rank->id, rank->rank, &rank->config);
}

void *crew_buffer(struct rig_rank *rank)
{
    (void)rank;
    return buffer_of_process;
}

static nunacoll_result_t finish(struct rig_rank *rank, nunacoll_comm_t comm,
                                nunacoll_result_t status)
{
    rank->seat->device->sync(rank);
    if (status == NUNACOLL_SUCCESS)
        RIG_OK(rank, nunacoll_comm_get_async_error(comm, &status));
    return status;
}

nunacoll_result_t crew_finish(struct rig_rank *rank, nunacoll_result_t status)
{
    return finish(rank, rank->comm, status);
}

nunacoll_result_t crew_try_sum(struct rig_rank *rank, nunacoll_comm_t comm, void *buffer,
                               size_t count, int round)
{
    nunacoll_comm_info_t info = {.size = sizeof info};
    RIG_OK(rank, nunacoll_comm_get_info(comm, &info));
    int32_t values[CREW_BUFFER_BYTES / sizeof(int32_t)];
    for (size_t i = 0; i < count; i++)
        values[i] = (info.rank + 1) * (int32_t)(i + 1) + round;
    rig_write(rank, buffer, values, count * sizeof *values);
    nunacoll_result_t status = finish(rank, comm,
                                      nunacoll_all_reduce(buffer, buffer, count, NUNACOLL_INT32,
                                                          NUNACOLL_SUM, comm, rank->stream));
    if (status != NUNACOLL_SUCCESS)
        return status;
    rig_read(rank, values, buffer, count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        int32_t sum = info.nranks * (info.nranks + 1) / 2 * (int32_t)(i + 1) + info.nranks * round;
        RIG_CHECK(rank, values[i] == sum, "element %zu is %d, not %d", i, values[i], sum);
    }
    return NUNACOLL_SUCCESS;
}

void crew_check_one_plan(struct rig_rank *rank)
{
    nunacoll_comm_info_t info = {.size = sizeof info};
    RIG_OK(rank, nunacoll_comm_get_info(rank->comm, &info));
    RIG_CHECK(rank, info.rank == rank->rank && info.nranks == rank->nranks, "wrong place");
    RIG_CHECK(rank, info.backend == rank->config.backend && info.device == rank->config.device,
              "wrong device");
    for (size_t count = 1; count < 1 << 26; count *= 16) {
        nunacoll_choice_t choice = {.size = sizeof choice};
        RIG_OK(rank, nunacoll_comm_query(rank->comm, NUNACOLL_ALL_REDUCE, count, NUNACOLL_FLOAT16,
                                         NUNACOLL_SUM, 0, &choice));
        /* The ranks are forks of one process, so a static name has one address. */
        crew_check_same(rank, (uintptr_t)choice.algorithm, "the algorithm");
        crew_check_same(rank, choice.roles, "the number of roles");
    }
    CREW_SUM(rank, 1000, 1);
}

static void *abort_soon(void *comm)
{
    usleep(100000);
    nunacoll_comm_abort(comm);
    return NULL;
}

pthread_t crew_abort_soon(struct rig_rank *rank)
{
    pthread_t thread;
    RIG_CHECK(rank, pthread_create(&thread, NULL, abort_soon, rank->comm) == 0, "no thread");
    return thread;
}

void crew_check_failure(const struct rig_rank *rank, const char *file, int line,
                        nunacoll_result_t got, nunacoll_result_t wanted, const char **phrases)
{
    const char *message = nunacoll_last_error(NULL);
    if (got != wanted)
        rig_fail_at(rank, file, line, "got '%s', not '%s'; the last error is \"%s\"",
                    nunacoll_result_string(got), nunacoll_result_string(wanted), message);
    for (; *phrases; phrases++)
        if (!strstr(message, *phrases))
            rig_fail_at(rank, file, line, "\"%s\" does not say \"%s\"", message, *phrases);
}

static _Noreturn void run_rank(int index, rig_body body)
{
    /* cmocka's handlers would jump back into the parent's test. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        signal(faults[i], SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(RUN_TIMEOUT_SECONDS);
    stage->pids[index] = getpid();

    const struct crew *crew = &stage->crew;
    bool on_gpus = rig_platform()->backend == NUNACOLL_BACKEND_CUDA;
    struct rig_seat seat = {.device = &rig_host_device, .index = index};
#ifdef RIG_HAVE_CUDA
    if (on_gpus)
        seat.device = &rig_cuda_device;
#endif
    struct rig_rank rank = {.rank = index,
                            .nranks = crew->nranks,
                            .context = crew->context,
                            .id = stage->id,
                            .config = NUNACOLL_CONFIG_INIT,
                            .seat = &seat};
    rank.config.backend = rig_platform()->backend;
    rank.config.device = on_gpus ? index : -1;
    rank.config.settings = crew->settings;
    rank.config.timeout_seconds =
        crew->timeout_seconds > 0 ? crew->timeout_seconds : LIBRARY_TIMEOUT_SECONDS;
    if (crew->prepare)
        crew->prepare(&rank);
    seat.device->open(&rank);
    buffer_of_process = seat.device->alloc(&rank, CREW_BUFFER_BYTES);
    if (!crew->without_comm)
        RIG_OK(&rank, crew_init(&rank));
    body(&rank);
    RIG_OK(&rank, nunacoll_comm_destroy(rank.comm));
    seat.device->free(&rank, buffer_of_process);
    seat.device->close(&rank);
    exit(0); /* not _exit, so that a leak checker runs */
}

/* Returns the first rank that ended otherwise than planned, or -1. That ends the others. */
static int reap(pid_t *children, int count, int *bad_status)
{
    int culprit = -1;
    for (int left = count; left > 0; usleep(1000)) {
        for (int i = 0; i < count; i++) {
            int status = 0;
            if (children[i] && culprit >= 0)
                kill(children[i], SIGKILL);
            if (!children[i] || waitpid(children[i], &status, WNOHANG) == 0)
                continue;
            children[i] = 0;
            left--;
            if (culprit < 0 && status != (survives(i) ? 0 : SIGKILL)) {
                culprit = i;
                *bad_status = status;
            }
        }
    }
    return culprit;
}

void crew_run(const struct crew *crew, rig_body body)
{
    assert_in_range(crew->nranks, 1, CREW_MAX_RANKS);
    if (!rig_can_run(&(struct rig_options){.nranks = crew->nranks, .mode = RIG_PROCESSES})) {
        print_message("skipped: needs %d GPUs\n", crew->nranks);
        skip();
    }
    stage = mmap(NULL, sizeof *stage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(stage != MAP_FAILED);
    stage->crew = *crew;
    assert_int_equal(nunacoll_get_unique_id(&stage->id), NUNACOLL_SUCCESS);
    pid_t children[CREW_MAX_RANKS];
    fflush(NULL);
    for (int i = 0; i < crew->nranks; i++) {
        children[i] = fork();
        assert_true(children[i] >= 0);
        if (children[i] == 0)
            run_rank(i, body);
    }
    int status = 0;
    int culprit = reap(children, crew->nranks, &status);
    munmap(stage, sizeof *stage);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NUNA_TEST_SKIPPED)
        skip();
    if (culprit >= 0)
        fail_msg("rank %d of %d: %s", culprit, crew->nranks,
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed");
}
