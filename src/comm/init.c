/* The ways to make a communicator, up to the point where its ranks can talk. */
#include "comm/init.h"

#include <string.h>

#include "comm/group.h"
#include "comm/join.h"

static nunacoll_result_t decide(struct nuna_intent *intent, const nunacoll_config_t *config)
{
    struct nuna_settings *settings = &intent->settings;
    NUNA_TRY(nuna_settings_load(settings, config));
    NUNA_TRY(nuna_backend_choose(settings->backend, &intent->backend));
    settings->backend = intent->backend->kind;
    settings->device = nuna_backend_resolve_device(intent->backend, settings->device);
    return NUNACOLL_SUCCESS;
}

void nuna_intent_make(struct nuna_intent *intent, const nunacoll_config_t *config)
{
    intent->lookout = (struct nuna_lookout){0};
    intent->status = decide(intent, config);
    snprintf(intent->message, sizeof intent->message, "%s", nuna_last_message());
}

static nunacoll_result_t create(const struct nuna_intent *intent, int rank, int nranks,
                                struct nunacoll_comm **comm)
{
    if (intent->status != NUNACOLL_SUCCESS)
        return nuna_fail(intent->status, "%s", intent->message);
    NUNA_TRY(nuna_comm_create(rank, nranks, &intent->settings, comm));
    (*comm)->backend = intent->backend;
    (*comm)->exchange = &(*comm)->channel.exchange;
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t finish(struct nunacoll_comm *made, nunacoll_result_t status,
                                nunacoll_comm_t *comm)
{
    if (status == NUNACOLL_SUCCESS)
        status = nuna_comm_assemble(made);
    if (status == NUNACOLL_SUCCESS) {
        *comm = made;
        return status;
    }
    char message[NUNA_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", nuna_last_message());
    nuna_comm_free(made);
    return nuna_fail(status, "%s", message);
}

/* ---- From an id ---- */

/* A rank that cannot take part still comes, so that the others need not wait for their deadline. */
static nunacoll_result_t decline(int nranks, int rank, const struct nuna_id *id,
                                 nunacoll_result_t status)
{
    char message[NUNA_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", nuna_last_message());
    struct nuna_channel channel;
    nuna_channel_init(&channel, rank, nranks, NUNA_FAREWELL_SECONDS);
    if (nuna_channel_join(&channel, id) == NUNACOLL_SUCCESS) {
        status = nuna_exchange_agree(&channel.exchange, nuna_fail(status, "%s", message));
    } else {
        nuna_set_message("%s", message);
    }
    nuna_channel_close(&channel);
    return status;
}

nunacoll_result_t nuna_comm_join(nunacoll_comm_t *comm, int nranks, int rank,
                                 const struct nuna_id *id, const struct nuna_intent *intent)
{
    struct nunacoll_comm *made = NULL;
    nunacoll_result_t status = create(intent, rank, nranks, &made);
    if (!made)
        return decline(nranks, rank, id, status);
    made->channel.lookout = intent->lookout;
    status = nuna_channel_join(&made->channel, id);
    if (status == NUNACOLL_SUCCESS)
        status = nuna_exchange_agree(made->exchange, NUNACOLL_SUCCESS);
    return finish(made, status, comm);
}

struct id_init {
    struct nuna_step step;
    nunacoll_comm_t *comm;
    int nranks, rank;
    struct nuna_id id;
    struct nuna_intent intent;
};

static nunacoll_result_t run_id_init(struct nuna_step *step)
{
    struct id_init *init = (struct id_init *)step;
    return nuna_comm_join(init->comm, init->nranks, init->rank, &init->id, &init->intent);
}

static const struct nuna_step id_step = {sizeof(struct id_init), run_id_init, .blocks = true};

nunacoll_result_t nuna_check_place(nunacoll_comm_t *comm, int nranks, int rank, int most_ranks)
{
    if (!comm)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "comm is NULL");
    *comm = NULL;
    if (nranks < 1 || nranks > most_ranks)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "nranks is %d, but must be from 1 to %d",
                         nranks, most_ranks);
    if (rank < 0 || rank >= nranks)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "rank is %d, but must be from 0 to %d", rank,
                         nranks - 1);
    return NUNACOLL_SUCCESS;
}

nunacoll_result_t nunacoll_comm_init_rank(nunacoll_comm_t *comm, int nranks,
                                          nunacoll_unique_id_t id, int rank,
                                          const nunacoll_config_t *config)
{
    struct id_init init = {.step = id_step, .comm = comm, .nranks = nranks, .rank = rank};
    nunacoll_result_t status = nuna_check_place(comm, nranks, rank, NUNACOLL_MAX_RANKS);
    if (status == NUNACOLL_SUCCESS)
        status = nuna_id_read(&id, &init.id);
    if (status != NUNACOLL_SUCCESS)
        return nuna_group_refuse(NULL, status);
    nuna_intent_make(&init.intent, config);
    return nuna_group_submit(&init.step);
}

static nunacoll_result_t prepare_all(struct id_init *init, nunacoll_comm_t *comms,
                                     const int *devices, const nunacoll_config_t *config)
{
    if (!comms)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "comms is NULL");
    NUNA_TRY(nuna_check_place(comms, init->nranks, 0, NUNACOLL_MAX_RANKS));
    memset(comms, 0, init->nranks * sizeof *comms);
    NUNA_TRY(decide(&init->intent, config));
    bool on_gpus = init->intent.backend->kind == NUNACOLL_BACKEND_CUDA;
    for (int rank = 0; rank < init->nranks && devices && on_gpus; rank++)
        if (devices[rank] < 0)
            return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "devices[%d] is %d, which is no device",
                             rank, devices[rank]);
    return nuna_id_make(&init->id);
}

nunacoll_result_t nunacoll_comm_init_all(nunacoll_comm_t *comms, int nranks, const int *devices,
                                         const nunacoll_config_t *config)
{
    struct id_init init = {.step = id_step, .nranks = nranks};
    nunacoll_result_t status = prepare_all(&init, comms, devices, config);
    if (status != NUNACOLL_SUCCESS)
        return nuna_group_refuse(NULL, status);
    NUNA_TRY(nunacoll_group_start());
    for (init.rank = 0; init.rank < nranks; init.rank++) {
        init.comm = &comms[init.rank];
        init.intent.settings.device = nuna_backend_resolve_device(
            init.intent.backend, devices ? devices[init.rank] : init.rank);
        nuna_group_submit(&init.step); /* the group keeps a failure for its end */
    }
    return nunacoll_group_end();
}

/* ---- Over another exchange ---- */

/* All versions keep this layout, so that they can tell each other apart. */
struct introduction {
    int32_t version;
    int32_t rank;
    uint64_t scope;
    nunacoll_unique_id_t id; /* rank 0's is used */
};

/* Collective. Gives *nearby, and if that is true an id that all the ranks hold. */
static nunacoll_result_t introduce(const struct nuna_exchange *exchange, uint64_t machine,
                                   struct nuna_id *id, bool *nearby)
{
    struct introduction mine = {NUNACOLL_VERSION, exchange->rank, machine, {""}};
    struct introduction all[NUNACOLL_MAX_RANKS] = {0};
    NUNA_TRY(nuna_exchange_agree(exchange, nunacoll_get_unique_id(&mine.id)));
    NUNA_TRY(exchange->all_gather(exchange->context, &mine, all, sizeof mine));
    *nearby = true;
    for (int rank = 0; rank < exchange->nranks; rank++) {
        if (all[rank].rank != rank || all[rank].version == 0)
            return nuna_fail(NUNACOLL_INVALID_USAGE,
                             "part %d of the all-gather does not come from rank %d", rank, rank);
        NUNA_TRY(nuna_check_version(all[0].version, all[rank].version, rank));
        *nearby &= all[rank].scope == all[0].scope;
    }
    return *nearby ? nuna_id_read(&all[0].id, id) : NUNACOLL_SUCCESS;
}

static nunacoll_result_t connect_over(struct nunacoll_comm *made)
{
    struct nuna_id id;
    bool nearby;
    NUNA_TRY(introduce(&made->origin.exchange, nuna_machine_label(&made->settings), &id, &nearby));
    if (nearby)
        return nuna_channel_join(&made->channel, &id);
    if (!made->origin.lasting)
        return nuna_fail(NUNACOLL_UNSUPPORTED,
                         "the ranks are on several machines, or in several network namespaces, "
                         "and nothing carries data between those: join through NCCL or MPI");
    made->exchange = &made->origin.exchange;
    return NUNACOLL_SUCCESS;
}

nunacoll_result_t nuna_comm_join_over(nunacoll_comm_t *comm, const struct nuna_origin *origin,
                                      const struct nuna_intent *intent)
{
    const struct nuna_exchange *exchange = &origin->exchange;
    struct nunacoll_comm *made = NULL;
    nunacoll_result_t status = create(intent, exchange->rank, exchange->nranks, &made);
    if (!made) {
        status = nuna_exchange_agree(exchange, status);
        if (origin->release)
            origin->release(exchange->context);
        return status;
    }
    made->origin = *origin;
    return finish(made, connect_over(made), comm);
}

struct callback_init {
    struct nuna_step step;
    nunacoll_comm_t *comm;
    int nranks, rank;
    nunacoll_all_gather_fn callback;
    void *context;
    struct nuna_intent intent;
};

static nunacoll_result_t gather_by_callback(void *context, const void *mine, void *all,
                                            size_t bytes)
{
    const struct callback_init *init = context;
    int code = init->callback(mine, all, bytes, init->context);
    return code == 0 ? NUNACOLL_SUCCESS
                     : nuna_fail(NUNACOLL_SYSTEM_ERROR, "all_gather returned %d", code);
}

static nunacoll_result_t run_callback_init(struct nuna_step *step)
{
    struct callback_init *init = (struct callback_init *)step;
    struct nuna_origin origin = {
        .exchange = {init->rank, init->nranks, init, gather_by_callback, NULL}};
    return nuna_comm_join_over(init->comm, &origin, &init->intent);
}

nunacoll_result_t nunacoll_comm_init_callback(nunacoll_comm_t *comm, int nranks, int rank,
                                              nunacoll_all_gather_fn all_gather, void *context,
                                              const nunacoll_config_t *config)
{
    nunacoll_result_t status = all_gather
                                   ? nuna_check_place(comm, nranks, rank, NUNACOLL_MAX_RANKS)
                                   : nuna_fail(NUNACOLL_INVALID_ARGUMENT, "all_gather is NULL");
    if (status != NUNACOLL_SUCCESS)
        return nuna_group_refuse(NULL, status);
    struct callback_init init = {.step = {sizeof init, run_callback_init, .blocks = true},
                                 .comm = comm,
                                 .nranks = nranks,
                                 .rank = rank,
                                 .callback = all_gather,
                                 .context = context};
    nuna_intent_make(&init.intent, config);
    return nuna_group_submit(&init.step);
}
