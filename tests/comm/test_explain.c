/* The words for faults that are hard to bring about for real. */
#include <string.h>

#include "base/status.h"
#include "comm/explain.h"
#include "tests/support/harness.h"

static const struct nuna_call gather = {
    .collective = NUNACOLL_ALL_GATHER, .type = NUNACOLL_BFLOAT16, .count = 4096};

static struct nuna_fault fault_in(enum nuna_fault_kind kind, uint64_t call)
{
    struct nuna_fault fault = {kind, -1, call, nuna_call_signature(&gather), {0}, {0}};
    for (int rank = 0; rank < NUNACOLL_MAX_RANKS; rank++)
        fault.entered[rank] = (uint32_t)call;
    return fault;
}

static void a_timeout_gives_whole_call_numbers_across_a_wrap(void **state)
{
    (void)state;
    struct nuna_fault fault = fault_in(NUNA_FAULT_TIMEOUT, UINT64_C(1) << 32);
    fault.entered[3] = fault.entered[4] = UINT32_MAX;
    assert_int_equal(nuna_explain_fault(&fault, &(struct nuna_witness){1, 6, 600, 1}, NULL),
                     NUNACOLL_TIMEOUT);
    assert_string_equal(nuna_last_message(),
                        "ranks 3-4 never arrived within NUNACOLL_TIMEOUT (600 s), as seen "
                        "by rank 1 in call 4294967296, all-gather of 4096 bf16. Last entered: call "
                        "4294967296 by ranks 0-2, 5; call 4294967295 by ranks 3-4");
}

static void a_timeout_in_the_first_call_says_none(void **state)
{
    (void)state;
    struct nuna_fault fault = fault_in(NUNA_FAULT_TIMEOUT, 100);
    fault.entered[0] = 99;
    nuna_explain_fault(&fault, &(struct nuna_witness){1, 2, 5, 100}, NULL);
    assert_non_null(strstr(nuna_last_message(), "none by rank 0; call 100 by rank 1"));
}

static void a_rank_that_stalls_inside_a_call_is_named(void **state)
{
    (void)state;
    struct nuna_fault fault = fault_in(NUNA_FAULT_TIMEOUT, 7);
    fault.peer = 2;
    nuna_explain_fault(&fault, &(struct nuna_witness){0, 4, 5, 1}, NULL);
    assert_non_null(strstr(nuna_last_message(), "rank 2 arrived but did not go on"));
}

static void the_worst_timeout_of_72_ranks_fits(void **state)
{
    (void)state;
    struct nuna_fault fault = fault_in(NUNA_FAULT_TIMEOUT, INT64_MAX);
    for (int rank = 1; rank < NUNACOLL_MAX_RANKS; rank += 2)
        fault.entered[rank]--;
    nuna_explain_fault(&fault, &(struct nuna_witness){0, NUNACOLL_MAX_RANKS, 600, 1}, NULL);
    const char *message = nuna_last_message();
    assert_string_equal(message + strlen(message) - strlen("69, 71"), "69, 71");
}

static void a_death_outranks_a_short_timeout(void **state)
{
    (void)state;
    struct nuna_fault fault = fault_in(NUNA_FAULT_TIMEOUT, 7);
    struct nuna_absence absence = {.rank = 3, .why = NUNA_DIED};
    assert_int_equal(nuna_explain_fault(&fault, &(struct nuna_witness){0, 4, 1, 1}, &absence),
                     NUNACOLL_REMOTE_ERROR);
    assert_non_null(strstr(nuna_last_message(), "rank 3 died"));
}

static void an_overlap_is_the_callers_mistake(void **state)
{
    (void)state;
    struct nuna_fault fault = fault_in(NUNA_FAULT_OVERLAP, 7);
    assert_int_equal(nuna_explain_fault(&fault, &(struct nuna_witness){2, 4, 1, 1}, NULL),
                     NUNACOLL_INVALID_USAGE);
    assert_non_null(
        strstr(nuna_last_message(), "rank 2 ran call 7, all-gather of 4096 bf16, while"));
}

NUNA_TEST_MAIN("explain", cmocka_unit_test(a_timeout_gives_whole_call_numbers_across_a_wrap),
               cmocka_unit_test(a_timeout_in_the_first_call_says_none),
               cmocka_unit_test(a_rank_that_stalls_inside_a_call_is_named),
               cmocka_unit_test(the_worst_timeout_of_72_ranks_fits),
               cmocka_unit_test(a_death_outranks_a_short_timeout),
               cmocka_unit_test(an_overlap_is_the_callers_mistake))
