/* The first exchange of a split or a registration. Both send the same struct, so that ranks which
 * are in different ones get an error that says so, and keep a working channel. */
#ifndef NUNA_COMM_MEETING_H
#define NUNA_COMM_MEETING_H

#include "comm/comm.h"
#include "comm/id.h"

enum nuna_purpose { NUNA_TO_SPLIT, NUNA_TO_REGISTER };

struct nuna_proposal {
    uint32_t purpose;
    int32_t color, key;
    struct nuna_id id; /* for the child that this rank may come to lead */
    uint64_t window_bytes;
    uint64_t windows_in_use[(NUNA_MAX_WINDOWS + 63) / 64];
};

/* Collective. Gathers every rank's proposal into `all`. */
nunacoll_result_t nuna_comm_meet(struct nunacoll_comm *comm, const struct nuna_proposal *mine,
                                 struct nuna_proposal all[NUNACOLL_MAX_RANKS]);

#endif
