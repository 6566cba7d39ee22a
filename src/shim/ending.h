/* Takes communicators down in both libraries. */
#ifndef NUNA_SHIM_ENDING_H
#define NUNA_SHIM_ENDING_H

#include "shim/comm.h"

/* Destroys or aborts a list that is linked through state.next_ending, outside any NCCL group. They
 * go side by side: freeing memory waits for the whole GPU, and so for the others' kernels. */
ncclResult_t nuna_end_comms(struct nuna_shim_comm *first);

#endif
