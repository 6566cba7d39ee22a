/* Somebody else's exchange, over which a communicator is made: a callback's, MPI's or NCCL's. */
#ifndef NUNA_COMM_ORIGIN_H
#define NUNA_COMM_ORIGIN_H

#include "backend/backend.h"

struct nuna_origin {
    /* Needs no share_fds. Ranks on one machine use it once, to move to a channel of their own. */
    struct nuna_exchange exchange;
    /* Whether the exchange works after init too, which ranks on several machines need. */
    bool lasting;
    const struct nuna_nccl_source *nccl; /* or NULL */
    /* NULL, or called once with exchange.context: when init fails, or after the back end closes. */
    void (*release)(void *context);
};

#endif
