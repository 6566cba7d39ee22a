/* Integer arithmetic, logic and bit fields. */
#include "sm/instruction.h"

EVERY_LANE(add, a + b)
EVERY_LANE(subtract, a - b)
EVERY_LANE(negate, -a)
EVERY_LANE(bit_and, (a & b))
EVERY_LANE(bit_or, a | b)
EVERY_LANE(bit_xor, a ^ b)
EVERY_LANE(bit_not, ~a)
EVERY_LANE(logical_not, low_bits(a, bits) == 0)
EVERY_LANE(multiply_32, low_bits(a, 32) * low_bits(b, 32))
EVERY_LANE(multiply_add_32, low_bits(a, 32) * low_bits(b, 32) + c)
EVERY_LANE(multiply_64, (a * b))
EVERY_LANE(multiply_add_64, (a * b) + c)
EVERY_LANE(multiply_signed, sign_extend(a, bits) * sign_extend(b, bits))
EVERY_LANE(least_unsigned, low_bits(a, bits) < low_bits(b, bits) ? a : b)
EVERY_LANE(most_unsigned, low_bits(a, bits) > low_bits(b, bits) ? a : b)
EVERY_LANE(least_signed, (int64_t)(a << (64 - bits)) < (int64_t)(b << (64 - bits)) ? a : b)
EVERY_LANE(most_signed, (int64_t)(a << (64 - bits)) > (int64_t)(b << (64 - bits)) ? a : b)
ACTIVE_LANES(operate, integer_operate(in->operation, in->type, a, b, c))

/* All ones unless a shift is wider than any register. */
static inline uint64_t within_64(uint64_t amount)
{
    return -(uint64_t)((amount & 0xffffffc0) == 0);
}

static inline uint64_t shift_down_signed(uint64_t value, uint64_t amount)
{
    uint64_t sign = -(value >> 63);
    return ((value ^ sign) >> (amount & 63) & within_64(amount)) ^ sign;
}

EVERY_LANE(shift_left, a << (b & 63) & within_64(b))
EVERY_LANE(shift_right, low_bits(a, bits) >> (b & 63) & within_64(b))
EVERY_LANE(shift_right_signed, shift_down_signed(sign_extend(a, bits), b))

enum half { LOW_HALF, HIGH_HALF, BOTH_HALVES };

static uint64_t product(const struct instruction *in, uint64_t a, uint64_t b)
{
    a = extend(a, in->type);
    b = extend(b, in->type);
    unsigned __int128 whole = is_signed(in->type)
                                  ? (unsigned __int128)((__int128)(int64_t)a * (int64_t)b)
                                  : (unsigned __int128)a * b;
    return in->operation == HIGH_HALF ? whole >> type_bits(in->type) : whole;
}

ACTIVE_LANES(multiply_any, product(in, a, b) + (in->inputs == 3 ? c : 0))

enum { CARRY_IN = 1, CARRY_OUT = 2, SUBTRACTS = 4, MULTIPLIES = 8 };

static void add_with_carry(struct warp *warp, const struct instruction *in, uint32_t lanes)
{
    unsigned bits = type_bits(in->type);
    FOR_LANES(lane, lanes) {
        uint64_t a = input(warp, in, 0)[lane], b = input(warp, in, 1)[lane];
        if (in->flags & MULTIPLIES) {
            a = product(in, a, b);
            b = input(warp, in, 2)[lane];
        }
        unsigned __int128 right = low_bits(b, bits);
        right += in->flags & CARRY_IN && warp->carry >> lane & 1;
        unsigned __int128 sum = low_bits(a, bits) + (in->flags & SUBTRACTS ? -right : right);
        output(warp, in, 0)[lane] = sum;
        if (in->flags & CARRY_OUT)
            warp->carry = (warp->carry & ~(1U << lane)) | (uint32_t)(sum >> bits & 1) << lane;
    }
}

static bool take_integer_type(struct ptx_statement *statement)
{
    return is_integer(statement->in->type = take_type(statement));
}

static bool select_add(struct ptx_statement *statement, int flags)
{
    statement->in->flags = flags | (take(statement, "cc") ? CARRY_OUT : 0);
    ptx_handler *handler = statement->in->flags & (CARRY_IN | CARRY_OUT) ? add_with_carry
                           : flags & SUBTRACTS                           ? subtract
                                                                         : add;
    return take_integer_type(statement) && use(statement, handler, 1, 2);
}

static bool select_multiply(struct ptx_statement *statement, int flags)
{
    struct instruction *in = statement->in;
    int half = take_among(statement, "lo hi wide");
    if (!take_integer_type(statement) || half < 0)
        return false;
    bool adds = flags & MULTIPLIES;
    in->operation = half;
    in->flags = flags | (adds && take(statement, "cc") ? CARRY_OUT : 0);
    ptx_handler *handler = multiply_any;
    if (in->flags & (CARRY_IN | CARRY_OUT))
        handler = add_with_carry;
    else if (half == LOW_HALF && type_bits(in->type) == 64)
        handler = adds ? multiply_add_64 : multiply_64;
    else if (half == LOW_HALF || (half == BOTH_HALVES && in->type == U32))
        handler = adds ? multiply_add_32 : multiply_32;
    else if (half == BOTH_HALVES && is_signed(in->type) && !adds)
        handler = multiply_signed;
    return use(statement, handler, 1, 2 + adds);
}

static bool select_arithmetic(struct ptx_statement *statement, int operation)
{
    if (!take_integer_type(statement))
        return false;
    bool with_sign = is_signed(statement->in->type);
    statement->in->operation = operation;
    ptx_handler *handler = operation == OP_MIN   ? (with_sign ? least_signed : least_unsigned)
                           : operation == OP_MAX ? (with_sign ? most_signed : most_unsigned)
                           : operation == OP_NEG ? negate
                                                 : operate;
    return use(statement, handler, 1, operation == OP_NEG || operation == OP_ABS ? 1 : 2);
}

static uint64_t leading_zeros(uint64_t value, unsigned bits)
{
    return low_bits(value, bits) ? __builtin_clzll(low_bits(value, bits)) - (64 - bits) : bits;
}

static uint64_t reverse(uint64_t value, unsigned bits)
{
    uint64_t result = 0;
    for (unsigned bit = 0; bit < bits; bit++)
        result = result << 1 | (value >> bit & 1);
    return result;
}

static uint64_t top_bit(const struct instruction *in, uint64_t value)
{
    unsigned bits = type_bits(in->type);
    bool negative = is_signed(in->type) && value >> (bits - 1) & 1;
    uint64_t zeros = leading_zeros(negative ? ~value : value, bits);
    return zeros == bits ? UINT32_MAX : in->flags ? zeros : bits - 1 - zeros;
}

static uint64_t extract_field(enum type type, uint64_t value, uint8_t first, uint8_t length)
{
    if (length == 0)
        return 0;
    value = extend(value, type);
    if (is_signed(type))
        return sign_extend(shift_down_signed(value, first), MIN(length, 64));
    return first < 64 ? low_bits(value >> first, MIN(length, 64)) : 0;
}

static uint64_t insert_field(uint64_t field, uint64_t into, uint8_t first, uint8_t length)
{
    if (length == 0 || first >= 64)
        return into;
    uint64_t mask = low_bits(UINT64_MAX, MIN(length, 64)) << first;
    return (into & ~mask) | (field << first & mask);
}

static inline uint64_t permuted_byte(uint64_t bytes, uint64_t choice)
{
    uint64_t byte = bytes >> (choice & 7) * 8 & 0xff, copies_sign = -(choice >> 3 & 1);
    return ((byte & ~copies_sign) | (-(byte >> 7) & copies_sign)) & 0xff;
}

static inline uint64_t permuted(uint64_t bytes, uint64_t choices)
{
    return permuted_byte(bytes, choices) | permuted_byte(bytes, choices >> 4) << 8 |
           permuted_byte(bytes, choices >> 8) << 16 | permuted_byte(bytes, choices >> 12) << 24;
}

static uint64_t look_up(uint64_t a, uint64_t b, uint64_t c, uint64_t table)
{
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

enum { FUNNEL_LEFT = 1, FUNNEL_CLAMPS = 2 };

static uint64_t funnel(unsigned flags, uint64_t pair, uint32_t amount)
{
    amount = flags & FUNNEL_CLAMPS ? MIN(amount, 32) : amount & 31;
    return flags & FUNNEL_LEFT ? pair << amount >> 32 : pair >> amount;
}

ACTIVE_LANES(count_leading_zeros, leading_zeros(a, type_bits(in->type)))
ACTIVE_LANES(count_ones, __builtin_popcountll(low_bits(a, type_bits(in->type))))
ACTIVE_LANES(reverse_bits, reverse(a, type_bits(in->type)))
ACTIVE_LANES(find_top_bit, top_bit(in, a))
ACTIVE_LANES(extract, extract_field(in->type, a, b, c))
ACTIVE_LANES(insert, insert_field(a, b, c, d))
ACTIVE_LANES(logic_table, look_up(a, b, c, d))
ACTIVE_LANES(funnel_shift, funnel(in->flags, b << 32 | low_bits(a, 32), c))
EVERY_LANE(permute, permuted(b << 32 | low_bits(a, 32), c))

static const struct {
    const char *name;
    ptx_handler *handler;
    int inputs;
} bit_instructions[] = {
    {"and", bit_and, 2},       {"or", bit_or, 2},          {"xor", bit_xor, 2},
    {"not", bit_not, 1},       {"cnot", logical_not, 1},   {"shl", shift_left, 2},
    {"shr", shift_right, 2},   {"popc", count_ones, 1},    {"clz", count_leading_zeros, 1},
    {"brev", reverse_bits, 1}, {"bfind", find_top_bit, 1}, {"bfe", extract, 3},
    {"bfi", insert, 4},        {"lop3", logic_table, 4},   {"shf", funnel_shift, 3},
    {"prmt", permute, 3},
};

static bool select_bits(struct ptx_statement *statement, int variant)
{
    (void)variant;
    size_t i = 0;
    while (!ptx_is(statement->opcode, bit_instructions[i].name))
        i++;
    if (!take_integer_type(statement))
        return false;
    ptx_handler *handler = bit_instructions[i].handler;
    if (handler == shift_right && is_signed(statement->in->type))
        handler = shift_right_signed;
    if (handler == find_top_bit)
        statement->in->flags = take(statement, "shiftamt");
    if (handler == funnel_shift)
        statement->in->flags = (take_among(statement, "l r") == 0 ? FUNNEL_LEFT : 0) |
                               (take_among(statement, "clamp wrap") == 0 ? FUNNEL_CLAMPS : 0);
    return use(statement, handler, 1, bit_instructions[i].inputs);
}

const struct opcode integer_opcodes[] = {
    {"add", select_add, 0},
    {"addc", select_add, CARRY_IN},
    {"sub", select_add, SUBTRACTS},
    {"subc", select_add, SUBTRACTS | CARRY_IN},
    {"mul", select_multiply, 0},
    {"mad", select_multiply, MULTIPLIES},
    {"madc", select_multiply, MULTIPLIES | CARRY_IN},
    {"min", select_arithmetic, OP_MIN},
    {"max", select_arithmetic, OP_MAX},
    {"div", select_arithmetic, OP_DIV},
    {"rem", select_arithmetic, OP_REM},
    {"neg", select_arithmetic, OP_NEG},
    {"abs", select_arithmetic, OP_ABS},
    {"and", select_bits, 0},
    {"or", select_bits, 0},
    {"xor", select_bits, 0},
    {"not", select_bits, 0},
    {"cnot", select_bits, 0},
    {"shl", select_bits, 0},
    {"shr", select_bits, 0},
    {"popc", select_bits, 0},
    {"clz", select_bits, 0},
    {"brev", select_bits, 0},
    {"bfind", select_bits, 0},
    {"bfe", select_bits, 0},
    {"bfi", select_bits, 0},
    {"lop3", select_bits, 0},
    {"shf", select_bits, 0},
    {"prmt", select_bits, 0},
    {0},
};
