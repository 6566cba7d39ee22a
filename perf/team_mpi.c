/* Ranks inside an MPI job: the user's, or one that team_launch.c started. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "perf/contender.h"
#include "perf/module.h"
#include "perf/team.h"

const char *bench_mpi_name(enum bench_mpi_flavour flavour)
{
    return flavour == BENCH_OPEN_MPI ? "openmpi" : "mpich";
}

bool bench_under_mpirun(enum bench_mpi_flavour *flavour)
{
    *flavour = getenv("OMPI_COMM_WORLD_SIZE") ? BENCH_OPEN_MPI : BENCH_MPICH;
    return *flavour == BENCH_OPEN_MPI || getenv("PMI_SIZE");
}

static nunacoll_result_t all_gather(void *context, const void *mine, void *all, size_t bytes)
{
    ((const struct bench_mpi *)context)->gather(mine, all, bytes);
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t take_seat(enum bench_mpi_flavour flavour, struct bench_seat *seat)
{
    void *mpi;
    struct bench_mpi_world world;
    NUNA_TRY(bench_module_load(bench_mpi_name(flavour), BENCH_MPI_SYMBOL, &mpi));
    *seat = (struct bench_seat){.mpi = mpi, .platform.backend = NUNACOLL_BACKEND_HOST};
    seat->mpi->init(&world);
    seat->exchange = (struct nuna_exchange){world.rank, world.nranks, mpi, all_gather, NULL};
    seat->local_rank = world.local_rank;
    return NUNACOLL_SUCCESS;
}

/* ---- A job that the benchmark launched ---- */

int bench_serve_launched(const char *socket_name, bool bind)
{
    enum bench_mpi_flavour flavour;
    struct bench_seat seat;
    if (!bench_under_mpirun(&flavour) || take_seat(flavour, &seat) != NUNACOLL_SUCCESS) {
        fprintf(stderr, "nunacoll-bench: cannot be a rank of MPI: %s\n", nuna_last_message());
        return EXIT_FAILURE;
    }
    if (bind)
        bench_bind(seat.exchange.rank, seat.exchange.nranks);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", socket_name);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, length) != 0 ||
        bench_worker_serve(&seat, fd) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    close(fd);
    seat.mpi->finalize();
    return EXIT_SUCCESS;
}

/* ---- The user's job ---- */

static _Noreturn void abort_job(const struct bench_seat *seat, const char *message)
{
    fprintf(stderr, "nunacoll-bench: %s\n", message);
    seat->mpi->abort(EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

/* Rank 0's job replaces the others'. False if it is to quit. */
static bool do_next_job(struct bench_team *team, struct bench_job job)
{
    const struct bench_seat *seat = &team->worker->seat;
    struct bench_workload bytes = {NUNACOLL_BROADCAST, NUNACOLL_UINT8, team->nranks, sizeof job, 0};
    seat->mpi->run(&bytes, &job, &job);
    if (job.task == BENCH_QUIT)
        return false;
    struct bench_reply reply;
    bench_worker_do(team->worker, &job, &reply);
    if (reply.status != NUNACOLL_SUCCESS && reply.status != NUNACOLL_UNSUPPORTED)
        abort_job(seat, reply.text);
    seat->mpi->gather(&reply, team->replies, sizeof reply);
    return true;
}

static void close_worker(struct bench_worker *worker)
{
    bench_worker_close(worker);
    worker->seat.mpi->finalize();
}

nunacoll_result_t bench_team_ask_joined(struct bench_team *team, const struct bench_job *job)
{
    do_next_job(team, *job);
    return NUNACOLL_SUCCESS;
}

void bench_team_leave(struct bench_team *team)
{
    do_next_job(team, (struct bench_job){.task = BENCH_QUIT});
    close_worker(team->worker);
}

nunacoll_result_t bench_team_join(struct bench_team *team, enum bench_mpi_flavour flavour,
                                  nunacoll_backend_t backend, struct bench_platform *platform)
{
    static struct bench_worker worker;
    struct bench_seat seat;
    NUNA_TRY(take_seat(flavour, &seat));
    seat.floor_lines = seat.mpi->share(bench_floor_bytes(seat.exchange.nranks));
    if (bench_platform_find(backend, false, &seat.platform) != NUNACOLL_SUCCESS ||
        bench_team_init(team, seat.exchange.nranks) != NUNACOLL_SUCCESS ||
        bench_worker_open(&worker, &seat) != NUNACOLL_SUCCESS)
        abort_job(&seat, nuna_last_message());
    team->worker = &worker;
    *platform = seat.platform;
    if (seat.exchange.rank == 0)
        return NUNACOLL_SUCCESS;
    while (do_next_job(team, (struct bench_job){0}))
        continue;
    close_worker(&worker);
    exit(EXIT_SUCCESS);
}
