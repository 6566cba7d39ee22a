/* Each rank has one datagram socket, with an abstract name made of the token and its rank. Like
 * NCCL, it waits for a missing peer until the communicator is aborted. */
#include "tests/vgpu/nccl/bootstrap.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
};

static struct sockaddr_un address_of(const struct bootstrap *bootstrap, int rank)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "vgpu-nccl-%" PRIx64 "-%d",
             bootstrap->token, rank);
    return address;
}

ncclResult_t bootstrap_open(struct bootstrap *bootstrap)
{
    struct sockaddr_un address = address_of(bootstrap, bootstrap->rank);
    int on = 1;
    bootstrap->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bootstrap->socket < 0 ||
        setsockopt(bootstrap->socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) ||
        bind(bootstrap->socket, (struct sockaddr *)&address, sizeof address))
        return fail(ncclSystemError, "rank %d cannot open its socket: %m", bootstrap->rank);
    return ncclSuccess;
}

void close_all(const int *fds, int count)
{
    for (int i = 0; i < count; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

void bootstrap_close(struct bootstrap *bootstrap)
{
    close_all(&bootstrap->socket, 1);
    for (int parity = 0; parity < 2; parity++)
        for (int rank = 0; rank < bootstrap->nranks; rank++)
            if (bootstrap->letters[parity][rank].round)
                close_all(&bootstrap->letters[parity][rank].fd, 1);
}

static bool post(const struct bootstrap *bootstrap, int peer, struct letter *letter)
{
    struct sockaddr_un address = address_of(bootstrap, peer);
    struct iovec body = {letter, sizeof *letter};
    union control control = {0};
    struct msghdr message = {
        .msg_name = &address, .msg_namelen = sizeof address, .msg_iov = &body, .msg_iovlen = 1};
    if (letter->fd >= 0) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(sizeof(int));
        control.aligned.cmsg_len = CMSG_LEN(sizeof(int));
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &letter->fd, sizeof(int));
    }
    return sendmsg(bootstrap->socket, &message, MSG_NOSIGNAL) >= 0;
}

/* Files one letter, and returns false if none was waiting. */
static bool collect(struct bootstrap *bootstrap)
{
    struct letter letter;
    struct iovec body = {&letter, sizeof letter};
    union control control;
    struct msghdr message = {.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t bytes = recvmsg(bootstrap->socket, &message, MSG_CMSG_CLOEXEC);
    if (bytes < 0)
        return false;
    struct ucred sender = {.uid = (uid_t)-1};
    letter.fd = -1;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        if (part->cmsg_type == SCM_RIGHTS)
            memcpy(&letter.fd, CMSG_DATA(part), sizeof(int));
        else if (part->cmsg_type == SCM_CREDENTIALS)
            memcpy(&sender, CMSG_DATA(part), sizeof sender);
    }
    if (bytes == sizeof letter && sender.uid == getuid() && letter.sender >= 0 &&
        letter.sender < bootstrap->nranks)
        bootstrap->letters[letter.round % 2][letter.sender] = letter;
    else
        close_all(&letter.fd, 1);
    return true;
}

static ncclResult_t run_round(struct bootstrap *bootstrap, struct letter *letter)
{
    const struct letter *letters = bootstrap->letters[letter->round % 2];
    int posted = 0, arrived = 0;
    for (;;) {
        while (posted < bootstrap->nranks && post(bootstrap, posted, letter))
            posted++;
        /* In the first round a peer may just not have started. */
        if (posted < bootstrap->nranks && errno == ECONNREFUSED && letter->round > 1)
            return fail(ncclRemoteError, "rank %d has gone", posted);
        while (collect(bootstrap))
            ;
        while (arrived < bootstrap->nranks && letters[arrived].round == letter->round)
            arrived++;
        if (posted == bootstrap->nranks && arrived == bootstrap->nranks)
            return ncclSuccess;
        if (bootstrap->aborted || (bootstrap->parent_aborted && *bootstrap->parent_aborted))
            return fail(ncclInternalError, "the communicator was aborted");
        poll(&(struct pollfd){bootstrap->socket, POLLIN, 0}, 1,
             posted < bootstrap->nranks ? 1 : 20);
    }
}

ncclResult_t bootstrap_gather(struct bootstrap *bootstrap, ncclResult_t status, const void *mine,
                              void *all, size_t bytes, int fd, int *fds)
{
    struct letter letter = {++bootstrap->round, bootstrap->rank, status, fd, {0}};
    if (bytes)
        memcpy(letter.payload, mine, bytes);
    ncclResult_t result = run_round(bootstrap, &letter);
    close_all(&fd, 1);
    TRY(result);

    struct letter *letters = bootstrap->letters[letter.round % 2];
    for (int rank = 0; rank < bootstrap->nranks && status == ncclSuccess; rank++)
        status = letters[rank].status;
    for (int rank = 0; rank < bootstrap->nranks; rank++) {
        if (bytes)
            memcpy((char *)all + rank * bytes, letters[rank].payload, bytes);
        if (fds && status == ncclSuccess)
            fds[rank] = letters[rank].fd;
        else
            close_all(&letters[rank].fd, 1);
        letters[rank].round = 0;
    }
    return status;
}
