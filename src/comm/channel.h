/* The exchange between ranks on one machine: a star of Unix sockets around rank 0. It allocates
 * nothing, so that a lack of memory can be reported through it. */
#ifndef NUNA_COMM_CHANNEL_H
#define NUNA_COMM_CHANNEL_H

#include "base/exchange.h"
#include "base/status.h"

/* Rank 0 knows who is missing, so the others outwait it by this much. */
enum { NUNA_VERDICT_SECONDS = 2 };

/* For ranks that know of each other before they join: fails if one will never come. */
struct nuna_lookout {
    nunacoll_result_t (*check)(const void *context); /* or NULL */
    const void *context;
};

struct nuna_channel {
    struct nuna_exchange exchange;
    double timeout_seconds;
    struct nuna_lookout lookout; /* used only while joining */
    nunacoll_result_t broken;    /* once an exchange has failed half-way, all later ones do */
    char reason[NUNA_MESSAGE_BYTES];
    int sockets[NUNACOLL_MAX_RANKS]; /* by peer, or -1 */
};

/* With no socket yet: see nuna_channel_join. The channel must not move afterwards. */
void nuna_channel_init(struct nuna_channel *channel, int rank, int nranks, double timeout_seconds);

/* Passes `status` and this thread's message on to the peers, and ends the channel. */
void nuna_channel_break(struct nuna_channel *channel, nunacoll_result_t status);

/* Fails running and later exchanges on all ranks. May be called from any thread. */
void nuna_channel_interrupt(const struct nuna_channel *channel);

/* Safe in the child of a fork, where it leaves the parent's channel working. */
void nuna_channel_close(struct nuna_channel *channel);

#endif
