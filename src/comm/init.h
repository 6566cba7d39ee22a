/* The two halves of an init, for the files of this folder. */
#ifndef NUNA_COMM_INIT_H
#define NUNA_COMM_INIT_H

#include "comm/comm.h"
#include "comm/id.h"

/* What a rank decides alone, on the caller's thread. A failure waits here until the other ranks can
 * be told. */
struct nuna_intent {
    struct nuna_settings settings;
    const struct nuna_backend *backend;
    struct nuna_lookout lookout;
    nunacoll_result_t status;
    char message[NUNA_MESSAGE_BYTES];
};

void nuna_intent_make(struct nuna_intent *intent, const nunacoll_config_t *config);

/* Collective, and runs at once. */
nunacoll_result_t nuna_comm_join(nunacoll_comm_t *comm, int nranks, int rank,
                                 const struct nuna_id *id, const struct nuna_intent *intent);

/* The same, over an origin, which it releases on failure. */
nunacoll_result_t nuna_comm_join_over(nunacoll_comm_t *comm, const struct nuna_origin *origin,
                                      const struct nuna_intent *intent);

/* Checks the arguments that every init has, and clears *comm. */
nunacoll_result_t nuna_check_place(nunacoll_comm_t *comm, int nranks, int rank, int most_ranks);

/* Equal for ranks that count as being on one machine. */
static inline uint64_t nuna_machine_label(const struct nuna_settings *settings)
{
    return nuna_scope() + (settings->host_id << 32);
}

#endif
