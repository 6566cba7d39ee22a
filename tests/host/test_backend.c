/* What the host back end learns about where its ranks run, and the memory that it shares. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "backend/host/cores.h"
#include "backend/host/shared_memory.h"
#include "base/status.h"
#include "tests/support/harness.h"

static pthread_barrier_t meeting;
static const void *offers[2];

struct surveyor {
    int rank, cpu;
    nunacoll_result_t result;
    bool crowded;
    struct nuna_device device;
    struct nuna_scratch_map map;
};

static nunacoll_result_t gather_two(void *context, const void *mine, void *all, size_t bytes)
{
    offers[((struct surveyor *)context)->rank] = mine;
    pthread_barrier_wait(&meeting);
    for (int rank = 0; rank < 2; rank++)
        memcpy((char *)all + rank * bytes, offers[rank], bytes);
    pthread_barrier_wait(&meeting);
    return NUNACOLL_SUCCESS;
}

static void *survey(void *argument)
{
    struct surveyor *self = argument;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(self->cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    nuna_device_init(&self->device, NUNA_DEVICE_CPU);
    self->device.core = self->cpu;
    nuna_scratch_map_init(&self->map);
    struct nuna_exchange exchange = {self->rank, 2, self, gather_two, NULL};
    self->result = nuna_survey_cores(&exchange, &self->device, &self->crowded, &self->map);
    return NULL;
}

static void check_survey(int first_cpu, int second_cpu)
{
    static struct surveyor pair[2];
    pthread_t threads[2];
    pthread_barrier_init(&meeting, NULL, 2);
    for (int rank = 0; rank < 2; rank++) {
        pair[rank].rank = rank;
        pair[rank].cpu = rank ? second_cpu : first_cpu;
        assert_int_equal(pthread_create(&threads[rank], NULL, survey, &pair[rank]), 0);
    }
    for (int rank = 0; rank < 2; rank++)
        pthread_join(threads[rank], NULL);
    pthread_barrier_destroy(&meeting);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_equal(pair[rank].result, NUNACOLL_SUCCESS);
        assert_int_equal(pair[rank].crowded, first_cpu == second_cpu);
    }
    assert_int_equal(pair[0].map.remote_ns[1][0][0] > 0, first_cpu != second_cpu);
}

static void ranks_on_one_cpu_are_crowded(void **state)
{
    (void)state;
    int cpu = sched_getcpu();
    check_survey(cpu, cpu);
}

static void ranks_on_their_own_cpus_are_timed(void **state)
{
    (void)state;
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    int cpus[2] = {0}, count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[count++] = cpu;
    if (count < 2)
        skip();
    check_survey(cpus[0], cpus[1]);
}

static void shared_memory_cannot_be_shrunk(void **state)
{
    (void)state;
    struct nuna_shared_memory memory;
    assert_int_equal(nuna_shared_memory_create(10000, 0, &memory), NUNACOLL_SUCCESS);
    assert_int_equal(ftruncate(memory.fd, 0), -1);
    assert_int_equal(memory.base[9999], 0);
    nuna_shared_memory_free(&memory);
}

static void too_much_shared_memory_is_an_error_and_no_signal(void **state)
{
    (void)state;
    struct nuna_shared_memory memory;
    assert_int_equal(nuna_shared_memory_create(SIZE_MAX / 4, NUNA_UNKNOWN, &memory),
                     NUNACOLL_SYSTEM_ERROR);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max});
    nunacoll_result_t result = nuna_shared_memory_create(8192, NUNA_UNKNOWN, &memory);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(result, NUNACOLL_SYSTEM_ERROR);
    assert_non_null(strstr(nuna_last_message(), "ulimit -f"));
}

NUNA_TEST_MAIN("host_backend", cmocka_unit_test(ranks_on_one_cpu_are_crowded),
               cmocka_unit_test(ranks_on_their_own_cpus_are_timed),
               cmocka_unit_test(shared_memory_cannot_be_shrunk),
               cmocka_unit_test(too_much_shared_memory_is_an_error_and_no_signal))
