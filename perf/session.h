/* One run of the benchmark, as its coordinator sees it. */
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include <jansson.h>
#include <stdio.h>

#include "perf/options.h"
#include "perf/team.h"

enum { BENCH_NAME_BYTES = 32, BENCH_MAX_PEERS = 2, BENCH_MAX_ENTRANTS = 6 };

/* A contender, and the team that runs it. */
struct bench_entrant {
    const char *name;
    enum bench_contender_kind kind;
    struct bench_team *team;
    char settings[BENCH_SETTINGS_BYTES];
};

struct bench_session {
    const struct bench_options *options;
    struct bench_platform platform;
    int nranks;
    char description[NUNA_MESSAGE_BYTES]; /* of the device and the communicator */
    struct bench_team team;
    struct bench_team mpi_teams[BENCH_MPI_FLAVOURS];
    struct bench_entrant peers[BENCH_MAX_PEERS];
    int peer_count;

    size_t reserve_bytes;
    uint64_t next_call;
    uint64_t wrong; /* elements, over all contenders */
    FILE *out;      /* for the text */
    json_t *json;
};

/* Starts the ranks and the peers, and prints the heading. Closing is valid after a failure. */
nunacoll_result_t bench_session_open(struct bench_session *session,
                                     const struct bench_options *options);
nunacoll_result_t bench_session_close(struct bench_session *session);

struct bench_entrant bench_session_entrant(struct bench_session *session, const char *name,
                                           enum bench_contender_kind kind);

/* Prints a line that begins with "#", and keeps it in the JSON's notes. */
__attribute__((format(printf, 2, 3))) void bench_note(struct bench_session *session,
                                                      const char *format, ...);

/* Appends `row`, which it takes over, to the JSON's array of that name. */
void bench_record(struct bench_session *session, const char *array, json_t *row);

/* null for a NaN, which stands for a figure that there is none of. */
json_t *bench_json_number(double value);

/* Bytes that are not UTF-8 become question marks. */
json_t *bench_json_text(const char *text);

/* Whether this run times eager calls, or graphs. */
bool bench_uses_launch(const struct bench_session *session, bool graph);

static inline const char *bench_launch_name(bool graph)
{
    return graph ? "graph" : "eager";
}

/* ---- The modes ---- */

nunacoll_result_t bench_sweep(struct bench_session *session);
nunacoll_result_t bench_awareness(struct bench_session *session);
nunacoll_result_t bench_tune(struct bench_session *session);
nunacoll_result_t bench_model(struct bench_session *session);

#endif
