/* Moves, packing and selection. */
#include "sm/instruction.h"
#include "sm/timing.h"

EVERY_LANE(move, a)
EVERY_LANE(pack_two, low_bits(a, bits / 2) | b << bits / 2)

static void select_value(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    const uint64_t *a = input(warp, in, 0), *b = input(warp, in, 1);
    uint64_t first = input_predicate(warp, in, 2), chosen[LANES];
    for (int lane = 0; lane < LANES; lane++)
        chosen[lane] =
            b[lane] ^ ((a[lane] ^ b[lane]) & -(uint64_t)((first & lane_bits[lane]) != 0));
    blend(output(warp, in, 0), chosen, lanes);
}

/* Joins the inputs and divides them among the outputs. */
static void repack(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    unsigned in_bits = type_bits(in->type) / in->inputs;
    unsigned out_bits = type_bits(in->type) / in->outputs;
    uint64_t words[2][LANES] = {0}, part[LANES];
    for (int i = 0; i < in->inputs; i++) {
        const uint64_t *from = input(warp, in, i);
        uint64_t *word = words[i * in_bits / 64];
        for (int lane = 0; lane < LANES; lane++)
            word[lane] |= low_bits(from[lane], in_bits) << i * in_bits % 64;
    }
    for (int i = 0; i < in->outputs; i++) {
        const uint64_t *word = words[i * out_bits / 64];
        uint64_t *to = lanes == warp->live ? output(warp, in, i) : part;
        for (int lane = 0; lane < LANES; lane++)
            to[lane] = word[lane] >> i * out_bits % 64;
        if (to == part)
            blend(output(warp, in, i), part, lanes);
    }
}

static bool select_move(struct ptx_statement *statement, int variant)
{
    (void)variant;
    struct instruction *in = statement->in;
    in->type = take_type(statement);
    if (in->type == NO_TYPE || in->type == PRED || !in->inputs || !in->outputs)
        return false;
    if (in->type == B128 && (in->inputs == 1 || in->outputs == 1))
        return false;
    in->flags = FREE_MOVE;
    in->run = in->outputs > 1 || in->inputs > 2 ? repack : in->inputs == 2 ? pack_two : move;
    return true;
}

static bool select_selection(struct ptx_statement *statement, int variant)
{
    (void)variant;
    return take_type(statement) != NO_TYPE && use(statement, select_value, 1, 3);
}

const struct opcode move_opcodes[] = {{"mov", select_move, 0}, {"selp", select_selection, 0}, {0}};
