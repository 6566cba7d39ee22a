/* Times several entrants on one workload, in turns, so that all see the same machine. */
#ifndef BENCH_COMPARE_H
#define BENCH_COMPARE_H

#include "perf/session.h"

struct bench_timing {
    double us; /* the median burst's time per call, averaged over ranks; NaN if it cannot run */
    double p50_us, p99_us; /* of single calls; in a graph, of bursts */
    uint64_t wrong;
    int roles;
    char algorithm[BENCH_NAME_BYTES];
};

/* Where an entrant cannot run, nuna_last_message() says why for the first such. */
nunacoll_result_t bench_compare(struct bench_session *session,
                                const struct bench_workload *workload, bool graph,
                                const struct bench_entrant *entrants, int count,
                                struct bench_timing *timings);

/* The time of exactly `calls` calls, once. */
nunacoll_result_t bench_time_calls(struct bench_session *session,
                                   const struct bench_workload *workload, bool graph,
                                   const struct bench_entrant *entrant, int calls, double *us);

#endif
