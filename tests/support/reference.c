#include "tests/support/reference.h"

#include <math.h>
#include <string.h>

const struct reference_type reference_types[REFERENCE_TYPES] = {
    [NUNACOLL_INT8] = {"int8", 1, true, 0, 0},
    [NUNACOLL_UINT8] = {"uint8", 1, false, 0, 0},
    [NUNACOLL_INT32] = {"int32", 4, true, 0, 0},
    [NUNACOLL_UINT32] = {"uint32", 4, false, 0, 0},
    [NUNACOLL_INT64] = {"int64", 8, true, 0, 0},
    [NUNACOLL_UINT64] = {"uint64", 8, false, 0, 0},
    [NUNACOLL_FLOAT16] = {"fp16", 2, true, 5, 10},
    [NUNACOLL_FLOAT32] = {"fp32", 4, true, 8, 23},
    [NUNACOLL_FLOAT64] = {"fp64", 8, true, 11, 52},
    [NUNACOLL_BFLOAT16] = {"bf16", 2, true, 8, 7},
    [NUNACOLL_FLOAT8_E4M3] = {"e4m3", 1, true, 4, 3},
    [NUNACOLL_FLOAT8_E5M2] = {"e5m2", 1, true, 5, 2},
};

/* E4M3 has no infinity: its top exponent holds numbers, but for one NaN. */
enum { E4M3_NAN = 0x7f };

uint64_t reference_load(nunacoll_datatype_t type, const void *array, size_t index)
{
    uint64_t bits = 0;
    unsigned bytes = reference_types[type].bytes;
    for (unsigned i = 0; i < bytes; i++)
        bits |= (uint64_t)((const unsigned char *)array)[index * bytes + i] << 8 * i;
    return bits;
}

void reference_store(nunacoll_datatype_t type, void *array, size_t index, uint64_t bits)
{
    unsigned bytes = reference_types[type].bytes;
    for (unsigned i = 0; i < bytes; i++)
        ((unsigned char *)array)[index * bytes + i] = (unsigned char)(bits >> 8 * i);
}

static double double_of(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint64_t bits_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static double two_to(int power)
{
    return double_of((uint64_t)(power + 1023) << 52);
}

static uint64_t sign_bit(const struct reference_type *format)
{
    return (uint64_t)1 << (8 * format->bytes - 1);
}

static int least_exponent(const struct reference_type *format)
{
    return 2 - (1 << (format->exponent_bits - 1));
}

/* The first magnitude that is not a finite number. */
static uint64_t first_special(nunacoll_datatype_t type)
{
    const struct reference_type *format = &reference_types[type];
    if (type == NUNACOLL_FLOAT8_E4M3)
        return E4M3_NAN;
    return (((uint64_t)1 << format->exponent_bits) - 1) << format->mantissa_bits;
}

double reference_decode(nunacoll_datatype_t type, uint64_t bits)
{
    if (type == NUNACOLL_FLOAT64)
        return double_of(bits);
    const struct reference_type *format = &reference_types[type];
    uint64_t magnitude = bits & (sign_bit(format) - 1);
    double sign = bits & sign_bit(format) ? -1 : 1;
    if (magnitude >= first_special(type))
        return magnitude == first_special(type) && type != NUNACOLL_FLOAT8_E4M3 ? sign * INFINITY
                                                                                : NAN;
    int field = (int)(magnitude >> format->mantissa_bits);
    int binades = field ? field - 1 : 0;
    int64_t units = (int64_t)(magnitude - ((uint64_t)binades << format->mantissa_bits));
    return sign * (double)units * two_to(least_exponent(format) + binades - format->mantissa_bits);
}

uint64_t reference_encode(nunacoll_datatype_t type, double value)
{
    if (type == NUNACOLL_FLOAT64)
        return bits_of(value);
    const struct reference_type *format = &reference_types[type];
    if (isnan(value))
        return sign_bit(format) - 1;
    uint64_t sign = signbit(value) ? sign_bit(format) : 0;
    uint64_t ceiling = first_special(type) - (format->bytes == 1);
    int exponent = (int)(bits_of(fabs(value)) >> 52) - 1023;
    if (exponent > 200)
        return sign | ceiling;
    if (exponent < least_exponent(format))
        exponent = least_exponent(format);
    int64_t units = (int64_t)rint(fabs(value) * two_to(format->mantissa_bits - exponent));
    uint64_t magnitude =
        ((uint64_t)(exponent - least_exponent(format)) << format->mantissa_bits) + (uint64_t)units;
    return sign | (magnitude < ceiling ? magnitude : ceiling);
}

static double pick_extreme(nunacoll_op_t op, double a, double b)
{
    if (isnan(a) || isnan(b))
        return isnan(a) ? b : a;
    bool a_is_lower = a < b || (a == b && signbit(a));
    return a_is_lower == (op == NUNACOLL_MIN) ? a : b;
}

static uint64_t reduce_floats(nunacoll_datatype_t type, nunacoll_op_t op, const uint64_t *by_rank,
                              int nranks)
{
    bool wide = type == NUNACOLL_FLOAT64;
    double total = reference_decode(type, by_rank[0]);
    for (int rank = 1; rank < nranks; rank++) {
        double next = reference_decode(type, by_rank[rank]);
        if (op == NUNACOLL_MIN || op == NUNACOLL_MAX)
            total = pick_extreme(op, total, next);
        else if (op == NUNACOLL_PROD)
            total = wide ? total * next : (float)total * (float)next;
        else
            total = wide ? total + next : (float)total + (float)next;
    }
    if (op == NUNACOLL_AVG)
        total = wide ? total / nranks : (float)total / (float)nranks;
    return reference_encode(type, total);
}

static uint64_t reduce_integers(const struct reference_type *format, nunacoll_op_t op,
                                const uint64_t *by_rank, int nranks)
{
    uint64_t mask = sign_bit(format) * 2 - 1;
    uint64_t flip = format->is_signed ? sign_bit(format) : 0; /* gives signed order to unsigned */
    uint64_t total = by_rank[0];
    for (int rank = 1; rank < nranks; rank++) {
        uint64_t next = by_rank[rank];
        if (op == NUNACOLL_MIN || op == NUNACOLL_MAX)
            total = ((total ^ flip) < (next ^ flip)) == (op == NUNACOLL_MIN) ? total : next;
        else
            total = (op == NUNACOLL_PROD ? total * next : total + next) & mask;
    }
    if (op != NUNACOLL_AVG)
        return total;
    if (total & flip)
        return -((-total & mask) / (uint64_t)nranks) & mask;
    return total / (uint64_t)nranks;
}

uint64_t reference_reduce(nunacoll_datatype_t type, nunacoll_op_t op, const uint64_t *by_rank,
                          int nranks)
{
    const struct reference_type *format = &reference_types[type];
    return format->exponent_bits ? reduce_floats(type, op, by_rank, nranks)
                                 : reduce_integers(format, op, by_rank, nranks);
}

bool reference_same(nunacoll_datatype_t type, uint64_t a, uint64_t b)
{
    return a == b || (reference_types[type].exponent_bits && isnan(reference_decode(type, a)) &&
                      isnan(reference_decode(type, b)));
}
