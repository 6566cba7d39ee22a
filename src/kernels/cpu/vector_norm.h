/* RMSNorm of one row, by the formula in nunacoll.h. */
#ifndef NUNA_KERNELS_CPU_VECTOR_NORM_H
#define NUNA_KERNELS_CPU_VECTOR_NORM_H

#include <float.h>
#include <math.h>

#include "base/call.h"
#include "kernels/cpu/vector_formats.h"

/* Squares are summed in this many strands whatever the vectors' width, so that every instruction
 * set adds in one order. Summing each block apart keeps the error of a long row small. */
enum { STRANDS = 64, STRAND_VECTORS = STRANDS / LANES, SQUARES_BLOCK = 128 * STRANDS };

struct row {
    nunacoll_datatype_t type;
    const char *values, *weights;
    size_t length;
    float rms;
};

SPECIALISED floats load_elements(nunacoll_datatype_t type, const char *from, size_t at,
                                 size_t count)
{
    words raw = load(from + 2 * at, 2 * count);
    return type == NUNACOLL_FLOAT16 ? widen_fp16(raw) : (floats)(widen_16(raw) << 16);
}

SPECIALISED size_t lanes_left(struct row row, size_t at)
{
    return row.length - at < LANES ? row.length - at : LANES;
}

SPECIALISED floats square(struct row row, size_t at, size_t count)
{
    floats value = load_elements(row.type, row.values, at, count);
    return value * value;
}

SPECIALISED float sum_squares(struct row row)
{
    floats total[STRAND_VECTORS] = {0};
    size_t whole = row.length / STRANDS * STRANDS;
    size_t at = 0;
    while (at < whole) {
        floats block[STRAND_VECTORS] = {0};
        size_t end = whole - at < SQUARES_BLOCK ? whole : at + SQUARES_BLOCK;
        for (; at < end; at += STRANDS) {
#pragma GCC unroll 16
            for (int i = 0; i < STRAND_VECTORS; i++)
                block[i] += square(row, at + i * LANES, LANES);
        }
#pragma GCC unroll 16
        for (int i = 0; i < STRAND_VECTORS; i++)
            total[i] += block[i];
    }
    for (int i = 0; at < row.length; i++, at += LANES)
        total[i] += square(row, at, lanes_left(row, at));

    for (int half = STRAND_VECTORS / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            total[i] += total[i + half];
    floats last = total[0];
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < half; i++)
            last[i] += last[i + half];
    }
    return last[0];
}

SPECIALISED floats normalized(struct row row, size_t at, size_t count)
{
    return load_elements(row.type, row.values, at, count) / row.rms *
           load_elements(row.type, row.weights, at, count);
}

SPECIALISED float per_token_scale(struct row row)
{
    floats largest = {0};
    for (size_t at = 0; at < row.length; at += LANES) {
        floats size = (floats)((words)normalized(row, at, lanes_left(row, at)) & FP32_ABS);
        largest = (floats)CHOOSE(size > largest, size, largest);
    }
    float most = 0;
    for (int i = 0; i < LANES; i++)
        most = largest[i] > most ? largest[i] : most;
    float scale = most / E4M3.ceiling;
    return scale > FLT_MIN ? scale : FLT_MIN;
}

SPECIALISED void write_vector(struct row row, char *out, const float *scale, size_t at,
                              size_t count)
{
    floats y = normalized(row, at, count);
    if (scale)
        store(out + at, narrow_8(encode(E4M3, y / *scale)), count);
    else if (row.type == NUNACOLL_FLOAT16)
        store(out + 2 * at, narrow_fp16(y), 2 * count);
    else
        store(out + 2 * at, narrow_16(round_to_bf16(y) >> 16), 2 * count);
}

SPECIALISED void write_row(struct row row, char *out, const float *scale)
{
    size_t at = 0;
    for (; at + LANES <= row.length; at += LANES)
        write_vector(row, out, scale, at, LANES);
    if (at < row.length)
        write_vector(row, out, scale, at, row.length - at);
}

SPECIALISED void normalize_as(nunacoll_datatype_t type, const struct nuna_call *call, size_t index)
{
    const nunacoll_rmsnorm_t *norm = &call->norm;
    size_t first = index * call->hidden;
    struct row row = {type, (char *)norm->residual_out + 2 * first, norm->weight, call->hidden, 0};
    row.rms = sqrtf(sum_squares(row) / (float)row.length + norm->epsilon);
    if (isnan(row.rms))
        row.rms = NAN; /* one that round_to_bf16 keeps */
    if (norm->quant == NUNACOLL_QUANT_NONE) {
        write_row(row, (char *)call->recv + 2 * first, NULL);
        return;
    }
    bool per_token = norm->quant == NUNACOLL_QUANT_FP8_PER_TOKEN;
    float scale = per_token ? per_token_scale(row) : norm->scale[0];
    if (per_token)
        norm->scale[index] = scale;
    write_row(row, (char *)call->recv + first, &scale);
}

static void normalize(const struct nuna_call *call, size_t row)
{
    if (call->type == NUNACOLL_FLOAT16)
        normalize_as(NUNACOLL_FLOAT16, call, row);
    else
        normalize_as(NUNACOLL_BFLOAT16, call, row);
}

#endif
