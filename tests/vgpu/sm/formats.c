#include "sm/formats.h"

#include <fenv.h>
#include <math.h>

struct format {
    int fraction_bits, bias;
    uint64_t largest; /* the bits of the largest finite value */
};

static struct format format_of(enum type type)
{
    static const struct format formats[] = {
        {10, 15, 0x7bff},               /* F16 */
        {7, 127, 0x7f7f},               /* BF16 */
        {23, 127, 0x7f7fffff},          /* F32 */
        {52, 1023, 0x7fefffffffffffff}, /* F64 */
        {3, 7, 0x7e},                   /* E4M3, which has no infinity */
        {2, 15, 0x7b},                  /* E5M2 */
    };
    return formats[type - F16];
}

static uint64_t sign_bit(enum type type)
{
    return UINT64_C(1) << (type_bits(type) - 1);
}

static uint64_t flushed(enum type type, uint64_t bits, unsigned flags)
{
    bool subnormal = (bits & (sign_bit(type) - 1)) >> format_of(type).fraction_bits == 0;
    return flags & FLUSH && subnormal ? bits & sign_bit(type) : bits;
}

double float_decode(enum type type, uint64_t bits, unsigned flags)
{
    bits = flushed(type, bits, flags);
    if (type == F32 || type == F64)
        return type == F32 ? as_f32(bits) : as_f64(bits);
    struct format format = format_of(type);
    uint64_t magnitude = bits & (sign_bit(type) - 1);
    double value;
    if (magnitude > format.largest) {
        value = magnitude == format.largest + 1 && type != E4M3 ? INFINITY : NAN;
    } else {
        uint64_t exponent = MAX(magnitude >> format.fraction_bits, 1);
        uint64_t significand = magnitude - ((exponent - 1) << format.fraction_bits);
        value = (double)significand *
                as_f64((exponent + 1023 - format.bias - format.fraction_bits) << 52);
    }
    return bits & sign_bit(type) ? -value : value;
}

/* Rounds significand * 2^exponent. */
static uint64_t round_to(enum type type, bool negative, uint64_t significand, int exponent,
                         enum rounding rounding, unsigned flags)
{
    struct format format = format_of(type);
    uint64_t sign = negative ? sign_bit(type) : 0;
    if (!significand)
        return sign;
    int biased = MAX(exponent + 63 - __builtin_clzll(significand) + format.bias, 1);
    int dropped = MIN(biased - format.bias - format.fraction_bits - exponent, 63);
    bool outward = rounding == (negative ? TO_BELOW : TO_ABOVE);
    uint64_t kept = dropped > 0 ? significand >> dropped : significand << -dropped;
    if (dropped > 0) {
        uint64_t rest = low_bits(significand, dropped), half = UINT64_C(1) << (dropped - 1);
        kept += rounding == TO_NEAREST ? rest + (kept & 1) > half : outward && rest;
    }
    uint64_t magnitude = ((uint64_t)(biased - 1) << format.fraction_bits) + kept;
    if (magnitude > format.largest)
        magnitude =
            format.largest + (!(flags & KEEP_FINITE) && (rounding == TO_NEAREST || outward));
    return sign | magnitude;
}

uint64_t float_encode(enum type type, double value, enum rounding rounding, unsigned flags)
{
    if (flags & CLAMP_TO_UNIT)
        value = value > 1 ? 1 : value > 0 ? value : 0;
    if (flags & CLAMP_NEGATIVE && value <= 0)
        value = 0;
    uint64_t bits = from_f64(value), exponent = bits >> 52 & 0x7ff;
    if (type == F64)
        return flushed(type, bits, flags);
    if (isnan(value))
        return sign_bit(type) - 1;
    if (isinf(value))
        return (value < 0 ? sign_bit(type) : 0) |
               (format_of(type).largest + !(flags & KEEP_FINITE));
    uint64_t significand = low_bits(bits, 52) | (uint64_t)(exponent != 0) << 52;
    return flushed(
        type,
        round_to(type, bits >> 63, significand, (int)MAX(exponent, 1) - 1075, rounding, flags),
        flags);
}

uint64_t float_from_integer(enum type type, uint64_t value, bool is_negative,
                            enum rounding rounding)
{
    return round_to(type, is_negative, is_negative ? -value : value, 0, rounding, 0);
}

/* The sum, rounded to odd, so that a second rounding to a narrower type is correct. */
static double add_for_narrowing(double a, double b, enum rounding rounding)
{
    double sum = a + b, b_share = sum - a, error = (a - (sum - b_share)) + (b - b_share);
    if (sum == 0 && rounding == TO_BELOW)
        return -(-a - b);
    if (!isfinite(sum) || error == 0 || from_f64(sum) & 1)
        return sum;
    return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

static double extreme(double a, double b, bool least, unsigned flags)
{
    if (isnan(a) || isnan(b))
        return flags & KEEP_NAN ? NAN : isnan(a) ? b : a;
    return (a < b || (a == b && signbit(a))) == least ? a : b;
}

static double compute(enum operation operation, bool narrow, enum rounding rounding, unsigned flags,
                      double a, double b, double c)
{
    switch (operation) {
    case OP_SUB:
        b = -b;
        /* fall through */
    case OP_ADD:
        return narrow ? add_for_narrowing(a, b, rounding) : a + b;
    case OP_MUL:
        return a * b;
    case OP_FMA:
        return narrow ? add_for_narrowing(a * b, c, rounding) : fma(a, b, c);
    case OP_DIV:
        return a / b;
    case OP_MIN:
    case OP_MAX:
        return extreme(a, b, operation == OP_MIN, flags);
    case OP_NEG:
        return -a;
    case OP_ABS:
        return fabs(a);
    case OP_COPYSIGN:
        return copysign(b, a);
    case OP_SQRT:
        return sqrt(a);
    case OP_RCP:
        return 1 / a;
    case OP_RSQRT:
        return 1 / sqrt(a);
    case OP_EX2:
        return exp2(a);
    case OP_LG2:
        return log2(a);
    case OP_SIN:
        return sin(a);
    case OP_COS:
        return cos(a);
    default:
        return tanh(a);
    }
}

/* Volatile keeps the arithmetic between the changes of mode. */
static uint64_t operate_directed_f64(enum operation operation, enum rounding rounding,
                                     volatile double a, volatile double b, volatile double c)
{
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(modes[rounding]);
    volatile double result = compute(operation, false, rounding, 0, a, b, c);
    fesetround(FE_TONEAREST);
    return from_f64(result);
}

uint64_t float_operate(enum operation operation, enum type type, enum rounding rounding,
                       unsigned flags, uint64_t a, uint64_t b, uint64_t c)
{
    if (type == F64 && rounding != TO_NEAREST)
        return operate_directed_f64(operation, rounding, as_f64(a), as_f64(b), as_f64(c));
    enum type element = element_of(type);
    uint64_t result = 0;
    for (unsigned shift = 0; shift < type_bits(type); shift += type_bits(element)) {
        double value = compute(
            operation, type != F64, rounding, flags, float_decode(element, a >> shift, flags),
            float_decode(element, b >> shift, flags), float_decode(element, c >> shift, flags));
        result |= float_encode(element, value, rounding, flags) << shift;
    }
    return result;
}

static uint64_t divide(bool remainder, bool with_sign, uint64_t a, uint64_t b)
{
    if (b == 0)
        return UINT64_MAX; /* PTX leaves it unspecified */
    if (!with_sign)
        return remainder ? a % b : a / b;
    if (b == UINT64_MAX)
        return remainder ? 0 : -a;
    return remainder ? (int64_t)a % (int64_t)b : (int64_t)a / (int64_t)b;
}

uint64_t integer_operate(enum operation operation, enum type type, uint64_t a, uint64_t b,
                         uint64_t c)
{
    a = extend(a, type);
    b = extend(b, type);
    switch (operation) {
    case OP_ADD:
        return a + b;
    case OP_MIN:
    case OP_MAX:
        return (is_signed(type) ? (int64_t)a < (int64_t)b : a < b) == (operation == OP_MIN) ? a : b;
    case OP_AND:
        return a & b;
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_INC:
        return a >= b ? 0 : a + 1;
    case OP_DEC:
        return a == 0 || a > b ? b : a - 1;
    case OP_EXCH:
        return b;
    case OP_CAS:
        return a == b ? c : a;
    case OP_ABS:
        return (int64_t)a < 0 ? -a : a;
    default:
        return divide(operation == OP_REM, is_signed(type), a, b);
    }
}
