/* NUNACOLL_VERIFY must accept every order of rounding, and little else. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "shim/rounding.h"
#include "tests/support/harness.h"
#include "tests/support/reference.h"

enum { TRIALS = 2000, MOST_RANKS = 16 };

struct trial {
    nunacoll_datatype_t type;
    nunacoll_op_t op;
    int nranks;
    uint64_t inputs[MOST_RANKS];
};

static bool accepts(const struct trial *trial, uint64_t ours, uint64_t theirs)
{
    uint64_t greatest = reference_reduce(trial->type, NUNACOLL_MAX, trial->inputs, trial->nranks);
    uint64_t least = reference_reduce(trial->type, NUNACOLL_MIN, trial->inputs, trial->nranks);
    struct nuna_results results = {trial->type, trial->op, trial->nranks, 1,
                                   &ours,       &theirs,   &greatest,     &least};
    return nuna_results_compare(&results) == NUNACOLL_SUCCESS;
}

/* As a ring does: from any rank, rounding at each step, with an average scaled first. */
static uint64_t reduce_round_a_ring(const struct trial *trial, int first)
{
    nunacoll_datatype_t type = trial->type;
    bool averages = trial->op == NUNACOLL_AVG;
    double scale = reference_decode(type, reference_encode(type, 1.0 / trial->nranks));
    uint64_t pair[2] = {0};
    for (int step = 0; step < trial->nranks; step++) {
        uint64_t input = trial->inputs[(first + step) % trial->nranks];
        pair[step > 0] =
            averages ? reference_encode(type, reference_decode(type, input) * scale) : input;
        if (step > 0)
            pair[0] = reference_reduce(type, averages ? NUNACOLL_SUM : trial->op, pair, 2);
    }
    return pair[0];
}

static void run_trial(struct trial *trial, bool any_bits)
{
    trial->nranks = 2 + (int)(lrand48() % (MOST_RANKS - 1));
    for (int rank = 0; rank < trial->nranks; rank++) {
        uint64_t bits = (uint64_t)mrand48() << 32 ^ (uint64_t)mrand48();
        trial->inputs[rank] = any_bits ? bits >> (64 - 8 * reference_types[trial->type].bytes)
                                       : reference_encode(trial->type, 4 * drand48() - 2);
    }
    uint64_t ours = reference_reduce(trial->type, trial->op, trial->inputs, trial->nranks);
    if (!accepts(trial, ours, reduce_round_a_ring(trial, (int)(lrand48() % trial->nranks))))
        fail_msg("%s, operator %d, %d ranks: %s", reference_types[trial->type].name, trial->op,
                 trial->nranks, nuna_last_message());
}

static void every_order_of_rounding_passes(void **state)
{
    (void)state;
    srand48(1);
    for (int type = 0; type < REFERENCE_TYPES; type++) {
        assert_int_equal(nuna_type_rounds(type), reference_types[type].exponent_bits != 0);
        for (int i = 0; nuna_type_rounds(type) && i < TRIALS * REFERENCE_OPS; i++)
            run_trial(&(struct trial){.type = type, .op = i / TRIALS}, i % 2);
    }
}

static void a_lost_rank_or_a_nan_fails(void **state)
{
    (void)state;
    static const double values[] = {2, -1.5, 3};
    static const int lost[REFERENCE_OPS] = {[NUNACOLL_SUM] = 2,
                                            [NUNACOLL_PROD] = 2,
                                            [NUNACOLL_MAX] = 2,
                                            [NUNACOLL_MIN] = 1,
                                            [NUNACOLL_AVG] = 2};
    for (int type = NUNACOLL_FLOAT16; type <= NUNACOLL_BFLOAT16; type++) {
        for (int op = 0; op < REFERENCE_OPS; op++) {
            struct trial trial = {.type = type, .op = op, .nranks = 3};
            for (int rank = 0; rank < 3; rank++)
                trial.inputs[rank] = reference_encode(type, values[rank]);
            uint64_t right = reference_reduce(type, op, trial.inputs, 3);
            assert_true(accepts(&trial, right, right));
            assert_false(
                accepts(&trial, reference_reduce(type, op, trial.inputs, lost[op]), right));
            assert_false(accepts(&trial, reference_encode(type, NAN), right));
        }
    }
}

static void moved_data_must_keep_every_bit(void **state)
{
    (void)state;
    const float ours[] = {1, 0.0f}, theirs[] = {1, -0.0f};
    struct nuna_results results = {
        .type = NUNACOLL_FLOAT32, .nranks = 2, .count = 2, .ours = ours, .theirs = theirs};
    assert_int_equal(nuna_results_compare(&results), NUNACOLL_INTERNAL_ERROR);
    assert_non_null(strstr(nuna_last_message(), "element 1 is 0x0, and 0x80000000"));
}

NUNA_TEST_MAIN("rounding", cmocka_unit_test(every_order_of_rounding_passes),
               cmocka_unit_test(a_lost_rank_or_a_nan_fails),
               cmocka_unit_test(moved_data_must_keep_every_bit))
