/* A communicator that spans domains. Each domain has an ordinary communicator, and a bridge carries
 * bytes between them. To the rest of this folder the whole is one more back end. */
#ifndef NUNA_COMM_HIERARCHY_H
#define NUNA_COMM_HIERARCHY_H

#include "backend/bridge.h"
#include "comm/hierarchy_domains.h"
#include "comm/init.h"

/* Ranks that some engine joins, wherever they are. */
struct nuna_world {
    const struct nuna_exchange *exchange;
    int team; /* runs of this many ranks reach each other's memory, even across machines */
    void *context;
    /* Called by all ranks. Makes the communicator of this rank's domain, which may be the only one.
     */
    nunacoll_result_t (*join_domain)(void *context, const struct nuna_domains *domains,
                                     const struct nuna_intent *intent, nunacoll_comm_t *domain);
    /* Collective, and all ranks fail together. */
    nunacoll_result_t (*open_bridge)(void *context, const struct nuna_settings *settings,
                                     const struct nuna_bridge_request *request,
                                     struct nuna_bridge *bridge);
};

/* Local. */
nunacoll_result_t nuna_world_check(nunacoll_comm_t *comm, int nranks, int rank);

/* Collective, and runs at once. Gives an ordinary communicator if the ranks form one domain. */
nunacoll_result_t nuna_world_join(nunacoll_comm_t *comm, const struct nuna_world *world,
                                  const struct nuna_intent *intent);

/* Staging memory. A row of a fused call fits in the first two areas. */
enum {
    NUNA_ROWS_BYTES = 2 * NUNACOLL_MAX_HIDDEN,
    NUNA_AREA_BYTES = 4 << 20,
    NUNA_NEGATIVE_ZEROS_AT = 0,
    NUNA_TOTALS_AT = NUNA_ROWS_BYTES,
    NUNA_INBOX_AT = NUNA_TOTALS_AT + NUNA_ROWS_BYTES,
    NUNA_OUTBOX_AT = NUNA_INBOX_AT + NUNA_AREA_BYTES,
    NUNA_PACKED_AT = NUNA_OUTBOX_AT + NUNA_AREA_BYTES,
    NUNA_STAGING_BYTES = NUNA_PACKED_AT + NUNA_AREA_BYTES,
};

struct nuna_hierarchy {
    struct nunacoll_comm *comm;   /* the whole */
    struct nunacoll_comm *domain; /* this rank's part */
    struct nuna_bridge bridge;
    struct nuna_domains domains;

    struct nuna_backend backend;
    struct nuna_schedule schedule;
    struct nuna_plan plan;

    /* A stamp and a message, to and from each rank. */
    nunacoll_transfer_t transfers[4 * NUNACOLL_MAX_WORLD_RANKS];
    int transfer_count;
};

/* Runs one call, between the bridge's begin and end. */
nunacoll_result_t nuna_hierarchy_run(struct nuna_hierarchy *hierarchy,
                                     const struct nuna_call *call);

#endif
