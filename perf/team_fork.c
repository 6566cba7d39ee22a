/* The benchmark's own ranks: forked processes, or threads of one. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "perf/contender.h"
#include "perf/team.h"

enum { MAILBOX_BYTES = 4096 };

/* Shared by all ranks. The floor's lines follow it. */
struct meeting {
    pthread_barrier_t barrier;
    char mailboxes[NUNACOLL_MAX_RANKS][MAILBOX_BYTES];
};

struct member {
    const struct bench_team_request *request;
    struct meeting *meeting;
    int rank;
    int socket;
};

static nunacoll_result_t all_gather(void *context, const void *mine, void *all, size_t bytes)
{
    struct member *member = context;
    struct meeting *meeting = member->meeting;
    for (size_t done = 0; done < bytes; done += MAILBOX_BYTES) {
        size_t piece = bytes - done < MAILBOX_BYTES ? bytes - done : MAILBOX_BYTES;
        memcpy(meeting->mailboxes[member->rank], (const char *)mine + done, piece);
        pthread_barrier_wait(&meeting->barrier);
        for (int i = 0; i < member->request->nranks; i++)
            memcpy((char *)all + i * bytes + done, meeting->mailboxes[i], piece);
        pthread_barrier_wait(&meeting->barrier);
    }
    return NUNACOLL_SUCCESS;
}

static void *run_member(void *argument)
{
    struct member *member = argument;
    const struct bench_team_request *request = member->request;
    if (request->bind)
        bench_bind(member->rank, request->nranks);
    struct bench_seat seat = {.exchange = {member->rank, request->nranks, member, all_gather, NULL},
                              .platform = request->platform,
                              .local_rank = member->rank,
                              .floor_lines = member->meeting + 1};
    if (bench_worker_serve(&seat, member->socket) != EXIT_SUCCESS)
        _exit(EXIT_FAILURE);
    return NULL;
}

static _Noreturn void run_process(struct member *members, int count)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0); /* these ranks are all on this machine */
    if (count > 1) {
        /* Ranks that share a GPU need a hardware queue each, and no lazy loading. */
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
        setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    }
    pthread_t threads[NUNACOLL_MAX_RANKS];
    for (int i = 1; i < count; i++)
        if (pthread_create(&threads[i], NULL, run_member, &members[i]) != 0)
            _exit(EXIT_FAILURE);
    run_member(&members[0]);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    exit(EXIT_SUCCESS);
}

/* Starts the ranks from `first` on in one process. */
static nunacoll_result_t start_process(struct bench_team *team, struct member model, int first,
                                       int count)
{
    struct member members[NUNACOLL_MAX_RANKS] = {0};
    int made = 0;
    for (int pair[2];
         made < count && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0; made++) {
        team->sockets[first + made] = pair[0];
        members[made] = (struct member){model.request, model.meeting, first + made, pair[1]};
    }
    fflush(NULL);
    pid_t child = made == count ? fork() : -1;
    if (child == 0) {
        for (int i = 0; i < first + count; i++)
            close(team->sockets[i]);
        run_process(members, count);
    }
    nunacoll_result_t status =
        child < 0 ? nuna_fail_errno("cannot start rank %d", first) : NUNACOLL_SUCCESS;
    if (child > 0)
        team->children[team->child_count++] = child;
    for (int i = 0; i < made; i++)
        close(members[i].socket);
    return status;
}

nunacoll_result_t bench_team_fork(struct bench_team *team, const struct bench_team_request *request)
{
    NUNA_TRY(bench_team_init(team, request->nranks));
    size_t bytes = sizeof(struct meeting) + bench_floor_bytes(request->nranks);
    struct meeting *meeting =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (meeting == MAP_FAILED)
        return nuna_fail_errno("cannot map memory for the ranks");
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&meeting->barrier, &shared, request->nranks);
    pthread_barrierattr_destroy(&shared);

    int per_process = request->threads ? request->nranks : 1;
    struct member model = {.request = request, .meeting = meeting};
    nunacoll_result_t status = NUNACOLL_SUCCESS;
    for (int first = 0; first < request->nranks && !status; first += per_process)
        status = start_process(team, model, first, per_process);
    munmap(meeting, bytes);
    return status ? status : bench_team_collect(team);
}
