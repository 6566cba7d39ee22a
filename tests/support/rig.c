/* Starts ranks, and lets them meet. */
#include "tests/support/rig.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/harness.h"
#include "tests/support/rig_device.h"

/* The library's deadline comes first, since its message says who never arrived. */
enum { LIBRARY_TIMEOUT_SECONDS = 240, RUN_TIMEOUT_SECONDS = 480 };

struct posted_step {
    struct rig_rank *rank;
    rig_step step;
    void *argument;
};

/* Shared by all ranks, processes too. */
struct rig_world {
    struct rig_options options;
    rig_body body;
    pthread_barrier_t barrier;
    nunacoll_unique_id_t id;
    nunacoll_comm_t group_comms[NUNACOLL_MAX_RANKS];
    struct posted_step posted[NUNACOLL_MAX_RANKS];
};

static const char *const mode_names[RIG_MODES] = {"threads", "processes", "one group"};

static void *map_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

static pid_t fork_child(void)
{
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* cmocka's handlers would jump back into the parent's test. */
        static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
        for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
            signal(faults[i], SIG_DFL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(RUN_TIMEOUT_SECONDS);
    }
    return child;
}

/* Returns the first bad wait status, or 0. One failure ends the others, who would wait for it. */
static int reap(pid_t *children, int count)
{
    int failure = 0;
    for (int left = count; left > 0; usleep(1000)) {
        for (int i = 0; i < count; i++) {
            int status = 0;
            if (children[i] && failure)
                kill(children[i], SIGKILL);
            if (!children[i] || waitpid(children[i], &status, WNOHANG) == 0)
                continue;
            children[i] = 0;
            left--;
            failure = failure ? failure : status;
        }
    }
    return failure;
}

static const struct rig_device *device_of(nunacoll_backend_t backend)
{
#ifdef RIG_HAVE_CUDA
    if (backend == NUNACOLL_BACKEND_CUDA)
        return &rig_cuda_device;
#endif
    (void)backend;
    return &rig_host_device;
}

static void describe_in_child(struct rig_platform *platform)
{
    struct rig_platform *shared = map_shared(sizeof *shared);
    *shared = *platform;
    pid_t child = fork_child();
    if (child == 0) {
        device_of(platform->backend)->describe(shared);
        _exit(0);
    }
    assert_int_equal(reap(&child, 1), 0);
    *platform = *shared;
    munmap(shared, sizeof *shared);
}

const struct rig_platform *rig_platform(void)
{
    static struct rig_platform platform;
    if (platform.backend != NUNACOLL_BACKEND_AUTO)
        return &platform;
    const char *name = getenv("NUNACOLL_BACKEND");
    struct rig_platform found = {.backend = NUNACOLL_BACKEND_CUDA};
    if (!name || strcmp(name, "host") != 0)
        describe_in_child(&found);
    if (found.gpus == 0 && (!name || strcmp(name, "cuda") != 0)) {
        found.backend = NUNACOLL_BACKEND_HOST;
        rig_host_device.describe(&found);
    }
    platform = found;
    return &platform;
}

static int gpus_for(const struct rig_options *options)
{
    int present = rig_platform()->gpus;
    return options->gpus && options->gpus < present ? options->gpus : present;
}

bool rig_can_run(const struct rig_options *options)
{
    if (rig_platform()->backend == NUNACOLL_BACKEND_HOST)
        return true;
    return gpus_for(options) >= (options->mode == RIG_PROCESSES ? options->nranks : 1);
}

static int device_for(const struct rig_options *options, int rank)
{
    int gpus = gpus_for(options);
    return gpus ? rank % gpus : -1;
}

void rig_fail_at(const struct rig_rank *rank, const char *file, int line, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d of %d: %s\n", file, line, rank->rank, rank->nranks, message);
    _exit(1);
}

void rig_barrier(struct rig_rank *rank)
{
    pthread_barrier_wait(&rank->seat->world->barrier);
}

void rig_together(struct rig_rank *rank, rig_step step, void *argument)
{
    struct rig_world *world = rank->seat->world;
    if (world->options.mode != RIG_GROUP) {
        step(rank, argument);
        return;
    }
    world->posted[rank->seat->index] = (struct posted_step){rank, step, argument};
    rig_barrier(rank);
    if (rank->seat->index == 0) {
        RIG_OK(rank, nunacoll_group_start());
        for (int i = 0; i < world->options.nranks; i++)
            world->posted[i].step(world->posted[i].rank, world->posted[i].argument);
        RIG_OK(rank, nunacoll_group_end());
    }
    rig_barrier(rank);
}

static void join_in_one_call(struct rig_rank *rank)
{
    struct rig_world *world = rank->seat->world;
    if (rank->rank == 0) {
        int devices[NUNACOLL_MAX_RANKS];
        for (int i = 0; i < rank->nranks; i++)
            devices[i] = device_for(&world->options, i);
        nunacoll_config_t config = rank->config;
        config.device = -1;
        RIG_OK(rank, nunacoll_comm_init_all(world->group_comms, rank->nranks,
                                            rig_platform()->gpus ? devices : NULL, &config));
    }
    rig_barrier(rank);
    rank->comm = world->group_comms[rank->rank];
}

static void join(struct rig_rank *rank)
{
    struct rig_world *world = rank->seat->world;
    bool in_one_call = world->options.mode == RIG_GROUP && !world->options.without_comm;
    if (rank->rank == 0 && !in_one_call)
        RIG_OK(rank, nunacoll_get_unique_id(&world->id));
    rig_barrier(rank);
    rank->id = world->id;
    if (in_one_call)
        join_in_one_call(rank);
    else if (!world->options.without_comm)
        RIG_OK(rank, nunacoll_comm_init_rank(&rank->comm, rank->nranks, rank->id, rank->rank,
                                             &rank->config));
    rig_barrier(rank);
}

static void *run_rank(void *argument)
{
    struct rig_seat *seat = argument;
    const struct rig_options *options = &seat->world->options;
    struct rig_rank rank = {.rank = seat->index,
                            .nranks = options->nranks,
                            .context = options->context,
                            .config = NUNACOLL_CONFIG_INIT,
                            .seat = seat};
    rank.config.backend = rig_platform()->backend;
    rank.config.device = device_for(options, seat->index);
    rank.config.timeout_seconds = LIBRARY_TIMEOUT_SECONDS;
    rank.config.settings = options->settings;
    seat->device->open(&rank);
    join(&rank);
    seat->world->body(&rank);
    rig_quiesce(&rank);
    RIG_OK(&rank, nunacoll_comm_destroy(rank.comm));
    seat->device->close(&rank);
    return NULL;
}

static _Noreturn void run_ranks(struct rig_world *world, int first, int count)
{
    /* Ranks that share a GPU need a hardware queue for each stream, and no lazy loading. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    struct rig_seat seats[NUNACOLL_MAX_RANKS];
    pthread_t threads[NUNACOLL_MAX_RANKS];
    for (int i = 0; i < count; i++) {
        seats[i] = (struct rig_seat){device_of(rig_platform()->backend), world, first + i, NULL};
        if (pthread_create(&threads[i], NULL, run_rank, &seats[i]) != 0)
            _exit(1);
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    exit(0); /* not _exit, so that a leak checker runs */
}

static struct rig_world *make_world(const struct rig_options *options, rig_body body)
{
    struct rig_world *world = map_shared(sizeof *world);
    world->options = *options;
    world->body = body;
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    assert_int_equal(pthread_barrier_init(&world->barrier, &shared, options->nranks), 0);
    pthread_barrierattr_destroy(&shared);
    return world;
}

void rig_run(const struct rig_options *options, rig_body body)
{
    assert_in_range(options->nranks, 1, NUNACOLL_MAX_RANKS);
    if (!rig_can_run(options)) {
        print_message("skipped: %d ranks as %s cannot run on %d GPUs\n", options->nranks,
                      mode_names[options->mode], gpus_for(options));
        skip();
    }
    struct rig_world *world = make_world(options, body);
    int processes = options->mode == RIG_PROCESSES ? options->nranks : 1;
    pid_t children[NUNACOLL_MAX_RANKS];
    for (int i = 0; i < processes; i++) {
        children[i] = fork_child();
        if (children[i] == 0)
            run_ranks(world, i, options->nranks / processes);
    }
    int status = reap(children, processes);
    munmap(world, sizeof *world);
    if (status)
        fail_msg("%d ranks as %s, with settings \"%s\": %s", options->nranks,
                 mode_names[options->mode], options->settings ? options->settings : "",
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a rank failed");
}
