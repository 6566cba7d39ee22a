/* Comparisons, and the logic of predicates. */
#include <math.h>

#include "sm/instruction.h"

/* An instruction's `operation` is the set of outcomes that make it true. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

static uint32_t logic(enum operation operation, uint32_t a, uint32_t b)
{
    return operation == OP_AND ? a & b : operation == OP_OR ? a | b : a ^ b;
}

static uint32_t combined(const struct warp *warp, const struct instruction *in, uint32_t truth)
{
    return in->inputs == 3 ? logic(in->order, truth, input_predicate(warp, in, 2)) : truth;
}

static void set_predicates(struct warp *warp, const struct instruction *in, uint32_t lanes,
                           uint32_t first, uint32_t second)
{
    first = combined(warp, in, first);
    if (in->outputs == 2)
        output_predicate(warp, in, 1, lanes, combined(warp, in, second));
    output_predicate(warp, in, 0, lanes, first);
}

static uint32_t compare_integers(const struct warp *warp, const struct instruction *in)
{
    /* Every set of outcomes is one test or its opposite. */
    bool opposite = in->operation & (in->operation - 1);
    unsigned outcome = opposite ? ~in->operation & (LESS | EQUAL | GREATER) : in->operation;
    const uint64_t *a = input(warp, in, outcome == GREATER),
                   *b = input(warp, in, outcome != GREATER);
    unsigned shift = 64 - type_bits(in->source_type);
    uint64_t bias = is_signed(in->source_type) ? 0 : UINT64_C(1) << 63, truth = 0;
    if (outcome == EQUAL)
        for (uint64_t lane = 0; lane < LANES; lane++)
            truth |= -(uint64_t)((a[lane] ^ b[lane]) << shift == 0) & lane_bits[lane];
    else
        for (uint64_t lane = 0; lane < LANES; lane++)
            truth |= -(uint64_t)((int64_t)(a[lane] << shift ^ bias) <
                                 (int64_t)(b[lane] << shift ^ bias)) &
                     lane_bits[lane];
    return opposite ? ~truth : truth;
}

static uint32_t compare_floats(const struct warp *warp, const struct instruction *in,
                               uint32_t lanes, unsigned shift)
{
    enum type type = element_of(in->source_type);
    uint32_t truth = 0;
    FOR_LANES(lane, lanes) {
        double a = float_decode(type, input(warp, in, 0)[lane] >> shift, in->flags);
        double b = float_decode(type, input(warp, in, 1)[lane] >> shift, in->flags);
        unsigned outcome = a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED;
        truth |= (uint32_t)((in->operation & outcome) != 0) << lane;
    }
    return truth;
}

static void setp_integer(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    uint32_t truth = compare_integers(warp, in);
    set_predicates(warp, in, lanes, truth, ~truth);
}

static void setp_float(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    uint32_t truth = compare_floats(warp, in, lanes, 0);
    bool packed = element_of(in->source_type) != in->source_type;
    set_predicates(warp, in, lanes, truth, packed ? compare_floats(warp, in, lanes, 16) : ~truth);
}

static void set_value(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    bool packed = element_of(in->source_type) != in->source_type;
    uint32_t low = combined(warp, in,
                            is_integer(in->source_type) ? compare_integers(warp, in)
                                                        : compare_floats(warp, in, lanes, 0));
    uint32_t high = packed ? combined(warp, in, compare_floats(warp, in, lanes, 16)) : 0;
    uint64_t yes = is_float(in->type) ? float_encode(element_of(in->type), 1, TO_NEAREST, 0)
                   : packed           ? UINT16_MAX
                                      : UINT32_MAX;
    FOR_LANES(lane, lanes)
        output(warp, in, 0)[lane] = (low >> lane & 1) * yes | (high >> lane & 1) * yes << 16;
}

static bool select_compare(struct ptx_statement *statement, int sets_value)
{
    /* The first 14 stand in the order of their sets of outcomes. */
    int test =
        take_among(statement, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu lo ls hi hs");
    static const uint8_t unsigned_tests[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    struct instruction *in = statement->in;
    int combining = take_among(statement, "and or xor");
    in->type = sets_value ? take_type(statement) : PRED;
    in->source_type = take_type(statement);
    in->operation = test < 14 ? test + 1 : unsigned_tests[test - 14];
    in->order = OP_AND + combining;
    in->flags = take(statement, "ftz") ? FLUSH : 0;
    ptx_handler *handler = sets_value                    ? set_value
                           : is_integer(in->source_type) ? setp_integer
                                                         : setp_float;
    return test >= 0 && (is_integer(in->source_type) || is_float(in->source_type)) &&
           use(statement, handler, !sets_value && in->outputs == 2 ? 2 : 1, 2 + (combining >= 0));
}

static void test_class(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    uint32_t truth = 0;
    FOR_LANES(lane, lanes) {
        uint64_t bits = input(warp, in, 0)[lane];
        int class = in->type == F32 ? fpclassify(as_f32(bits)) : fpclassify(as_f64(bits));
        const bool tests[] = {class != FP_INFINITE && class != FP_NAN,
                              class == FP_INFINITE,
                              class != FP_NAN,
                              class == FP_NAN,
                              class == FP_NORMAL || class == FP_ZERO,
                              class == FP_SUBNORMAL};
        truth |= (uint32_t)tests[in->operation] << lane;
    }
    output_predicate(warp, in, 0, lanes, truth);
}

static bool select_test(struct ptx_statement *statement, int variant)
{
    (void)variant;
    int test = take_among(statement, "finite infinite number notanumber normal subnormal");
    statement->in->operation = test;
    enum type type = statement->in->type = take_type(statement);
    return test >= 0 && (type == F32 || type == F64) && use(statement, test_class, 1, 1);
}

static void predicate_logic(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    uint32_t second = in->inputs == 2 ? input_predicate(warp, in, 1) : ~0U;
    output_predicate(warp, in, 0, lanes,
                     logic(in->operation, input_predicate(warp, in, 0), second));
}

/* mov is `and` with true, and not is `xor` with true. */
static bool select_logic(struct ptx_statement *statement, int operation)
{
    statement->in->operation = operation;
    return take_type(statement) == PRED &&
           use(statement, predicate_logic, 1, ptx_among(statement->opcode, "mov not") < 0 ? 2 : 1);
}

const struct opcode compare_opcodes[] = {
    {"setp", select_compare, false}, {"set", select_compare, true}, {"testp", select_test, 0},
    {"and", select_logic, OP_AND},   {"or", select_logic, OP_OR},   {"xor", select_logic, OP_XOR},
    {"mov", select_logic, OP_AND},   {"not", select_logic, OP_XOR}, {0},
};
