/* Conversions between fp32 and the narrow formats, one value in each lane. All round to nearest
 * even. */
#ifndef NUNA_KERNELS_CPU_VECTOR_FORMATS_H
#define NUNA_KERNELS_CPU_VECTOR_FORMATS_H

#include "kernels/cpu/vector.h"

enum { FP32_MANTISSA = 23, FP32_BIAS = 127, FP32_INFINITY = 0x7f800000, FP32_ABS = 0x7fffffff };

struct format {
    int sign_bit, mantissa_bits, bias;
    int first_special; /* the lowest code that is not finite */
    uint32_t nan;
    float ceiling; /* larger values become this: the largest finite one, or one that overflows */
};

#define FP16 ((struct format){15, 10, 15, 0x7c00, 0x7fff, 65536})
#define E5M2 ((struct format){7, 2, 15, 0x7c, 0x7f, 57344})
#define E4M3 ((struct format){7, 3, 7, 0x7f, 0x7f, 448})

SPECIALISED floats power_of_two(int exponent)
{
    return (floats)splat((uint32_t)(FP32_BIAS + exponent) << FP32_MANTISSA);
}

/* Ignores the bits above the sign. */
SPECIALISED floats decode(struct format format, words code)
{
    signed_words magnitude = (signed_words)code & ((1 << format.sign_bit) - 1);
    words normal = ((words)magnitude << (FP32_MANTISSA - format.mantissa_bits)) +
                   ((uint32_t)(FP32_BIAS - format.bias) << FP32_MANTISSA);
    floats subnormal = __builtin_convertvector(magnitude, floats) *
                       power_of_two(1 - format.bias - format.mantissa_bits);
    words value = CHOOSE(magnitude < 1 << format.mantissa_bits, subnormal, normal);
    value |= (words)(magnitude >= format.first_special) & FP32_INFINITY;
    return (floats)(value | code >> format.sign_bit << 31);
}

SPECIALISED words encode(struct format format, floats value)
{
    int dropped = FP32_MANTISSA - format.mantissa_bits;
    floats size = (floats)((words)value & FP32_ABS);
    words bits = CHOOSE(size > format.ceiling, (floats){0} + format.ceiling, size);
    words normal = (bits - ((uint32_t)(FP32_BIAS - format.bias) << FP32_MANTISSA) +
                    ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >>
                   dropped;
    /* The last place of this number is the format's smallest step, so adding it rounds. */
    floats aligner = power_of_two(1 - format.bias + dropped);
    words subnormal = (words)(size + aligner) - (words)aligner;
    words code = CHOOSE(size < power_of_two(1 - format.bias), subnormal, normal);
    code = CHOOSE((signed_words)size > FP32_INFINITY, splat(format.nan), code);
    return code | (words)value >> 31 << format.sign_bit;
}

/* The result is each lane's upper half. A NaN survives if its lower half is zero, as it is in any
 * NaN that arithmetic on bf16 values gives. */
SPECIALISED words round_to_bf16(floats value)
{
    return (words)value + 0x7fff + ((words)value >> 16 & 1);
}

#endif
