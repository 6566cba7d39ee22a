/* Instructions by which the lanes of a warp exchange values. */
#include "sm/instruction.h"

enum shuffle { UP, DOWN, BUTTERFLY, INDEXED };
enum vote { ALL, ANY, UNANIMOUS, BALLOT };

static uint32_t members_of(const struct warp *warp, const struct instruction *in, uint32_t lanes,
                           unsigned lane)
{
    return lanes & input(warp, in, in->inputs - 1)[lane];
}

static void shuffle(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    const uint64_t *values = input(warp, in, 0);
    uint64_t result[LANES] = {0};
    uint32_t in_range = 0;
    FOR_LANES(lane, lanes) {
        uint64_t bounds = input(warp, in, 2)[lane];
        int own = (int)lane, step = (int)(input(warp, in, 1)[lane] & 31);
        int segment = (int)(bounds >> 8 & 31),
            limit = (own & segment) | (int)(bounds & 31 & ~segment);
        int source = in->operation == UP          ? own - step
                     : in->operation == DOWN      ? own + step
                     : in->operation == BUTTERFLY ? own ^ step
                                                  : (own & segment) | (step & ~segment);
        bool valid = in->operation == UP ? source >= limit : source <= limit;
        source = valid ? source : own;
        in_range |= (uint32_t)valid << lane;
        result[lane] =
            members_of(warp, in, lanes, lane) >> source & 1 ? values[source] : 0xdbdbdbdb;
    }
    blend(output(warp, in, 0), result, lanes);
    if (in->outputs == 2)
        output_predicate(warp, in, 1, lanes, in_range);
}

static void vote(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    uint32_t ballot = input_predicate(warp, in, 0), truth = 0;
    FOR_LANES(lane, lanes) {
        uint32_t members = members_of(warp, in, lanes, lane), ayes = ballot & members;
        const bool outcomes[] = {ayes == members, ayes != 0, ayes == members || ayes == 0};
        if (in->operation == BALLOT)
            output(warp, in, 0)[lane] = ayes;
        else
            truth |= (uint32_t)outcomes[in->operation] << lane;
    }
    if (in->operation != BALLOT)
        output_predicate(warp, in, 0, lanes, truth);
}

static void reduce(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    const uint64_t *values = input(warp, in, 0);
    uint64_t result[LANES] = {0}, total = 0;
    uint32_t summed = 0;
    FOR_LANES(lane, lanes) {
        uint32_t members = members_of(warp, in, lanes, lane);
        if (members != summed) {
            total = values[lane];
            FOR_LANES(other, members & ~(1U << lane))
                total = integer_operate(in->operation, in->type, total, values[other], 0);
            summed = members;
        }
        result[lane] = total;
    }
    blend(output(warp, in, 0), result, lanes);
}

static void match_any(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    const uint64_t *values = input(warp, in, 0);
    uint64_t result[LANES] = {0};
    FOR_LANES(lane, lanes)
        FOR_LANES(other, members_of(warp, in, lanes, lane))
            result[lane] |= (uint64_t)!extend(values[lane] ^ values[other], in->type) << other;
    blend(output(warp, in, 0), result, lanes);
}

static bool take_mode(struct ptx_statement *statement, const char *modes)
{
    int mode = take_among(statement, modes);
    statement->in->operation = mode;
    statement->in->flow = FLOW_WARP_SYNC;
    statement->in->type = take_type(statement);
    return mode >= 0 && take(statement, "sync");
}

static bool select_exchange(struct ptx_statement *statement, int variant)
{
    (void)variant;
    switch (ptx_among(statement->opcode, "shfl vote redux match")) {
    case 0:
        return take_mode(statement, "up down bfly idx") &&
               use(statement, shuffle, statement->in->outputs == 2 ? 2 : 1, 4);
    case 1:
        return take_mode(statement, "all any uni ballot") && use(statement, vote, 1, 2);
    case 2:
        return take_mode(statement, REDUCTION_NAMES) && is_integer(statement->in->type) &&
               use(statement, reduce, 1, 2);
    default:
        return take_mode(statement, "any") && use(statement, match_any, 1, 2);
    }
}

static void active_mask(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    broadcast(warp, output(warp, in, 0), lanes, lanes);
}

static bool select_active_mask(struct ptx_statement *statement, int variant)
{
    (void)variant;
    return take_type(statement) == B32 && use(statement, active_mask, 1, 0);
}

const struct opcode exchange_opcodes[] = {
    {"shfl", select_exchange, 0},          {"vote", select_exchange, 0},
    {"redux", select_exchange, 0},         {"match", select_exchange, 0},
    {"activemask", select_active_mask, 0}, {0},
};
