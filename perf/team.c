#include "perf/team.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* A launcher needs a moment to end its ranks and remove their files. */
enum { QUIT_SECONDS = 60, TERMINATE_SECONDS = 5 };

nunacoll_result_t bench_team_init(struct bench_team *team, int nranks)
{
    *team = (struct bench_team){.nranks = nranks, .broken = true};
    for (int i = 0; i < NUNACOLL_MAX_RANKS; i++)
        team->sockets[i] = -1;
    team->replies = calloc(nranks, sizeof *team->replies);
    return team->replies ? NUNACOLL_SUCCESS : nuna_fail_errno("cannot allocate");
}

nunacoll_result_t bench_team_collect(struct bench_team *team)
{
    struct pollfd waits[NUNACOLL_MAX_RANKS];
    for (int i = 0; i < team->nranks; i++)
        waits[i] = (struct pollfd){.fd = team->sockets[i], .events = POLLIN};
    team->broken = true;
    for (int left = team->nranks; left > 0;) {
        if (poll(waits, team->nranks, -1) < 0 && errno != EINTR)
            return nuna_fail_errno("cannot wait for the ranks");
        for (int i = 0; i < team->nranks; i++) {
            struct bench_reply *reply = &team->replies[i];
            if (waits[i].fd < 0 || !waits[i].revents)
                continue;
            if (recv(waits[i].fd, reply, sizeof *reply, 0) != sizeof *reply)
                return nuna_fail(NUNACOLL_REMOTE_ERROR, "rank %d ended without a word", i);
            if (reply->status != NUNACOLL_SUCCESS && reply->status != NUNACOLL_UNSUPPORTED)
                return nuna_fail(reply->status, "%s", reply->text);
            waits[i].fd = -1;
            left--;
        }
    }
    team->broken = false;
    return NUNACOLL_SUCCESS;
}

/* A rank that has gone shows when its reply is collected. */
static void send_to_all(struct bench_team *team, const struct bench_job *job)
{
    for (int i = 0; i < team->nranks; i++)
        send(team->sockets[i], job, sizeof *job, MSG_NOSIGNAL);
}

nunacoll_result_t bench_team_ask(struct bench_team *team, const struct bench_job *job)
{
    if (team->worker) {
        NUNA_TRY(bench_team_ask_joined(team, job));
    } else {
        send_to_all(team, job);
        NUNA_TRY(bench_team_collect(team));
    }
    const struct bench_reply *first = &team->replies[0];
    return first->status ? nuna_fail(first->status, "%s", first->text) : NUNACOLL_SUCCESS;
}

static bool ends_well(pid_t child, double deadline)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (nuna_now() > deadline)
            kill(child, SIGKILL);
        usleep(1000);
    }
    return status == 0;
}

static bool stop_children(struct bench_team *team)
{
    if (!team->broken)
        send_to_all(team, &(struct bench_job){.task = BENCH_QUIT});
    for (int i = 0; i < team->child_count && team->broken; i++)
        kill(team->children[i], SIGTERM);
    double deadline = nuna_now() + (team->broken ? TERMINATE_SECONDS : QUIT_SECONDS);
    bool well = true;
    for (int i = 0; i < team->child_count; i++)
        well &= ends_well(team->children[i], deadline);
    for (int i = 0; i < team->nranks; i++)
        if (team->sockets[i] >= 0)
            close(team->sockets[i]);
    return well || team->broken;
}

nunacoll_result_t bench_team_stop(struct bench_team *team)
{
    bool well = true;
    if (team->worker)
        bench_team_leave(team);
    else
        well = stop_children(team);
    free(team->replies);
    *team = (struct bench_team){0};
    return well ? NUNACOLL_SUCCESS : nuna_fail(NUNACOLL_REMOTE_ERROR, "a rank failed as it ended");
}
