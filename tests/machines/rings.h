/* An engine for tests, with a byte ring in shared memory between each two ranks. */
#ifndef NUNA_TEST_RINGS_H
#define NUNA_TEST_RINGS_H

#include "nunacoll.h"

struct rings;

/* Before the ranks are forked. */
struct rings *rings_make(int nranks);

/* Fails the test unless every engine has been released. */
void rings_free(struct rings *rings);

nunacoll_engine_t rings_engine(struct rings *rings, int rank);

/* For a rank that ends without releasing its engine. */
void rings_excuse(struct rings *rings);

/* The bytes that one rank has sent another. */
uint64_t rings_traffic(const struct rings *rings, int from, int to);

#endif
