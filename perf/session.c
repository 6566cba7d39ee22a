#include "perf/session.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"

enum { JSON_VERSION = 1, MOST_DEFAULT_HOST_RANKS = 8 };

json_t *bench_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *bench_json_text(const char *text)
{
    json_t *string = json_string(text);
    char *plain = string ? NULL : strdup(text);
    if (!plain)
        return string;
    for (char *byte = plain; *byte; byte++)
        if (*byte & 0x80)
            *byte = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

void bench_record(struct bench_session *session, const char *array, json_t *row)
{
    if (!json_object_get(session->json, array))
        json_object_set_new(session->json, array, json_array());
    json_array_append_new(json_object_get(session->json, array), row);
}

void bench_note(struct bench_session *session, const char *format, ...)
{
    char text[2 * NUNA_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(session->out, "# %s\n", text);
    bench_record(session, "notes", bench_json_text(text));
}

struct bench_entrant bench_session_entrant(struct bench_session *session, const char *name,
                                           enum bench_contender_kind kind)
{
    return (struct bench_entrant){.name = name, .kind = kind, .team = &session->team};
}

bool bench_uses_launch(const struct bench_session *session, bool graph)
{
    return session->platform.gpus ? session->options->launches[graph] : !graph;
}

static nunacoll_result_t describe(const struct bench_entrant *entrant)
{
    return bench_team_ask(entrant->team,
                          &(struct bench_job){.task = BENCH_DESCRIBE, .contender = entrant->kind});
}

/* A peer that cannot run is only noted. */
static nunacoll_result_t add_peer(struct bench_session *session, struct bench_entrant peer)
{
    nunacoll_result_t status = describe(&peer);
    if (status == NUNACOLL_UNSUPPORTED) {
        bench_note(session, "no peer %s: %s", peer.name, nuna_last_message());
        return NUNACOLL_SUCCESS;
    }
    NUNA_TRY(status);
    session->peers[session->peer_count++] = peer;
    bench_note(session, "peer %s: %s", peer.name, peer.team->replies[0].text);
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t launch_mpi_peers(struct bench_session *session,
                                          const struct bench_team_request *request)
{
    for (int flavour = 0; flavour < BENCH_MPI_FLAVOURS; flavour++) {
        struct bench_entrant peer = {bench_mpi_name(flavour), BENCH_MPI,
                                     &session->mpi_teams[flavour], ""};
        if (bench_team_launch(peer.team, flavour, request) == NUNACOLL_SUCCESS) {
            NUNA_TRY(add_peer(session, peer));
        } else {
            bench_note(session, "no peer %s: %s", peer.name, nuna_last_message());
            bench_team_stop(peer.team);
        }
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t add_peers(struct bench_session *session,
                                   const struct bench_team_request *request)
{
    enum bench_mpi_flavour flavour;
    if (session->platform.gpus >= session->nranks ||
        (session->platform.gpus && session->team.worker)) {
        NUNA_TRY(add_peer(session, bench_session_entrant(session, "nccl", BENCH_NCCL)));
        if (session->peer_count == 0)
            return NUNACOLL_SUCCESS;
        return add_peer(session, bench_session_entrant(session, "nccl-win", BENCH_NCCL_WINDOWS));
    }
    if (session->platform.gpus) {
        bench_note(session, "no peer nccl: it needs a GPU for each rank");
        return NUNACOLL_SUCCESS;
    }
    if (bench_under_mpirun(&flavour))
        return add_peer(session,
                        bench_session_entrant(session, bench_mpi_name(flavour), BENCH_MPI));
    return launch_mpi_peers(session, request);
}

static int default_ranks(const struct bench_platform *platform)
{
    int ranks = platform->gpus ? platform->gpus : platform->cores;
    int most = platform->gpus ? NUNACOLL_MAX_RANKS : MOST_DEFAULT_HOST_RANKS;
    return ranks < 2 ? 2 : ranks > most ? most : ranks;
}

static nunacoll_result_t start_ranks(struct bench_session *session,
                                     struct bench_team_request *request)
{
    const struct bench_options *options = session->options;
    struct bench_platform *platform = &session->platform;
    struct nuna_settings settings;
    nunacoll_config_t config = NUNACOLL_CONFIG_INIT;
    config.backend = options->backend;
    NUNA_TRY(nuna_settings_load(&settings, &config));

    enum bench_mpi_flavour flavour;
    if (bench_under_mpirun(&flavour)) {
        NUNA_TRY(bench_team_join(&session->team, flavour, settings.backend, platform));
        session->nranks = session->team.nranks;
        if (options->nranks && options->nranks != session->nranks)
            return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "--ranks is %d, but mpirun started %d",
                             options->nranks, session->nranks);
        return NUNACOLL_SUCCESS;
    }
    NUNA_TRY(bench_platform_find(settings.backend, true, platform));
    session->nranks = options->nranks ? options->nranks : default_ranks(platform);
    /* Processes that share a GPU would take turns on it. */
    bool threads = options->threads || (platform->gpus && session->nranks > platform->gpus);
    *request = (struct bench_team_request){*platform, session->nranks, threads,
                                           options->bind && !platform->gpus};
    return bench_team_fork(&session->team, request);
}

static void print_heading(struct bench_session *session, const struct bench_team_request *request)
{
    const struct bench_platform *platform = &session->platform;
    const char *backend = platform->gpus ? "cuda" : "host";
    const char *shape = session->team.worker ? "under mpirun"
                        : request->threads   ? "as threads"
                                             : "as processes";
    int version = nunacoll_get_version();
    json_t *heading =
        json_pack("{si ss si so sb s[]}", "version", JSON_VERSION, "backend", backend, "ranks",
                  session->nranks, "device", bench_json_text(session->description), "emulated",
                  platform->emulated, "rows");
    json_object_update_new(session->json, heading);
    bench_note(session, "nunacoll %d.%d.%d on the %s back end, %d ranks %s", version / 10000,
               version / 100 % 100, version % 100, backend, session->nranks, shape);
    bench_note(session, "%s", session->description);
    if (platform->emulated)
        bench_note(session,
                   "These GPUs are emulated: results are checked, but the times mean nothing");

    int places = platform->gpus ? platform->gpus : platform->cores;
    if (session->nranks > places && !session->team.worker)
        bench_note(session, "%d ranks share %d %s%s, so the times show that and not the library",
                   session->nranks, places, platform->gpus ? "GPU" : "core", places > 1 ? "s" : "");
}

nunacoll_result_t bench_session_open(struct bench_session *session,
                                     const struct bench_options *options)
{
    bool json_to_stdout = options->json_path && strcmp(options->json_path, "-") == 0;
    *session = (struct bench_session){
        .options = options, .out = json_to_stdout ? stderr : stdout, .json = json_object()};
    struct bench_team_request request = {0};
    NUNA_TRY(start_ranks(session, &request));
    struct bench_entrant ours = bench_session_entrant(session, "nunacoll", BENCH_NUNACOLL);
    NUNA_TRY(describe(&ours));
    memcpy(session->description, session->team.replies[0].text, sizeof session->description);
    print_heading(session, &request);
    bool has_peers = options->mode == BENCH_SWEEP || options->mode == BENCH_MODEL;
    return options->peers && has_peers ? add_peers(session, &request) : NUNACOLL_SUCCESS;
}

nunacoll_result_t bench_session_close(struct bench_session *session)
{
    for (int flavour = 0; flavour < BENCH_MPI_FLAVOURS; flavour++)
        bench_team_stop(&session->mpi_teams[flavour]);
    json_decref(session->json);
    return bench_team_stop(&session->team);
}
