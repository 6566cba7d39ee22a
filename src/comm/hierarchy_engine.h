/* The caller's engine, such as MPI, with deadlines: as an exchange, and as the bridge between
 * hosts. */
#ifndef NUNA_COMM_HIERARCHY_ENGINE_H
#define NUNA_COMM_HIERARCHY_ENGINE_H

#include "backend/bridge.h"
#include "base/settings.h"

/* Shared by init and the bridge. The last to let go releases the caller's engine. */
struct nuna_engine;

/* Releases `given` on failure. */
nunacoll_result_t nuna_engine_adopt(const nunacoll_engine_t *given, int nranks, int rank,
                                    double timeout_seconds, struct nuna_engine **engine);
void nuna_engine_release(struct nuna_engine *engine);

/* Collective over `members`, which include this rank. NULL means ranks 0 to count - 1. */
nunacoll_result_t nuna_engine_all_gather(struct nuna_engine *engine, const int *members, int count,
                                         const void *mine, void *all, size_t bytes);

/* Local. */
nunacoll_result_t nuna_engine_bridge_open(struct nuna_engine *engine, bool simd,
                                          const struct nuna_bridge_request *request,
                                          struct nuna_bridge *bridge);

#endif
