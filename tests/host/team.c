#include "tests/host/team.h"

#include <pthread.h>
#include <stdlib.h>

#include "tests/support/harness.h"

struct nuna_machine *team_machine(int nranks, int numa_nodes, int cpus)
{
    struct nuna_device *devices = calloc(nranks, sizeof *devices);
    assert_non_null(devices);
    for (int rank = 0; rank < nranks; rank++) {
        nuna_device_init(&devices[rank], NUNA_DEVICE_CPU);
        devices[rank].numa_node = rank % numa_nodes;
        devices[rank].host_cores = cpus;
    }
    struct nuna_machine *machine;
    assert_int_equal(nuna_machine_from_devices(devices, nranks, &machine), NUNACOLL_SUCCESS);
    free(devices);
    return machine;
}

void team_create(struct team *team, int nranks, int numa_nodes, const char *settings)
{
    *team = (struct team){.nranks = nranks, .members = calloc(nranks, sizeof *team->members)};
    assert_non_null(team->members);
    nuna_settings_default(&team->settings);
    team->settings.timeout_seconds = 60;
    assert_int_equal(nuna_settings_apply(&team->settings, settings), NUNACOLL_SUCCESS);
    struct nuna_machine *machine = team_machine(nranks, numa_nodes, nranks);
    struct nuna_plan_request request = {.machine = machine, .settings = &team->settings};
    for (int rank = 0; rank < nranks; rank++) {
        struct member *member = &team->members[rank];
        assert_int_equal(nuna_schedule_make(&request, rank, &member->schedule), NUNACOLL_SUCCESS);
        team->scratch[rank] = aligned_alloc(4096, member->schedule->scratch_bytes);
        assert_non_null(team->scratch[rank]);
        memset(team->scratch[rank], 0, member->schedule->bulk_offset);
    }
    for (int rank = 0; rank < nranks; rank++) {
        struct member *member = &team->members[rank];
        member->team = team;
        member->rank = rank;
        member->channel.arithmetic = nuna_cpu_arithmetic_choose(team->settings.simd);
        member->channel.timeout_seconds = team->settings.timeout_seconds;
        member->channel.cache_share_bytes = 4096; /* so that outputs go both ways */
        member->channel.crowded = nranks > 2;
        assert_int_equal(nuna_cpu_connect(&member->channel, member->schedule, team->scratch,
                                          team->settings.first_call),
                         NUNACOLL_SUCCESS);
    }
    nuna_machine_free(machine);
}

static void *run_member(void *argument)
{
    struct member *member = argument;
    member->team->body(member);
    for (int rank = 0; member->complaint[0] && rank < member->team->nranks; rank++)
        nuna_raise_stop(&member->team->members[rank].channel.stop, NUNA_STOP_NOW);
    return NULL;
}

void team_run(struct team *team, void (*body)(struct member *member), const void *context)
{
    pthread_t threads[NUNACOLL_MAX_RANKS];
    int nranks = team->nranks;
    team->body = body;
    team->context = context;
    for (int rank = 0; rank < nranks; rank++)
        assert_int_equal(pthread_create(&threads[rank], NULL, run_member, &team->members[rank]), 0);
    int complaints = 0;
    for (int rank = 0; rank < nranks; rank++) {
        pthread_join(threads[rank], NULL);
        if (team->members[rank].complaint[0]) {
            print_error("%s\n", team->members[rank].complaint);
            complaints++;
        }
    }
    assert_int_equal(complaints, 0);
}

void team_destroy(struct team *team)
{
    for (int rank = 0; rank < team->nranks; rank++) {
        nuna_cpu_disconnect(&team->members[rank].channel);
        nuna_schedule_free(team->members[rank].schedule);
        free(team->scratch[rank]);
    }
    free(team->members);
}

bool member_call(struct member *member, const struct nuna_call *call)
{
    return nuna_cpu_run(&member->channel, nuna_schedule_find(member->schedule, call), call);
}
