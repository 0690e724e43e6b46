/* Quantized matrices as checkpoints store them, and the one definition of what they hold:
 *
 *     FP8:            weight = fp8_value(code) * scale
 *     MXFP4:          weight = fp4_value(code) * scale
 *     4-bit integers: weight = (code - zero) * scale
 *
 * These functions read one number at a time, at any alignment. They serve a back end at load, when
 * it lays the matrix out for its own kernels. */
#pragma once

#include <stdbool.h>

#include "kernels/draw.h"
#include "kernels/dtype.h"
#include "kernels/fp8.h"

/* A row is an output, and a column an input. */
enum packing {
    PACKING_NONE,
    PACKING_FP8,  /* codes [row][column], scales [row / group_rows][group] */
    PACKING_AWQ,  /* codes [column][row], zeros and scales [group][row] */
    PACKING_GPTQ, /* codes [column / 8][row][column % 8], zeros and scales [group][row] */
    /* compressed-tensors: codes [row][column], scales [row][group], and zeros
     * [row / 8][group][row % 8] */
    PACKING_INT4,
    PACKING_MXFP4, /* codes [row][column], and scales [row][group], each the byte 127 + log2 */
};

enum {
    CODES_PER_WORD = 8, /* of 4 bits, in an int32 */
    MXFP4_GROUP = 32,
    MXFP4_SCALE_BIAS = 127,
};

/* A whole stored matrix. If `codes` is NULL, the matrix is random, in 4 bits, and uniform within
 * `spread`. */
struct quantized {
    enum packing packing;
    uint32_t rows;
    uint32_t columns;
    uint32_t group_rows;    /* rows that share a scale: 1 in 4 bits. The last group may be short */
    uint32_t group_columns; /* columns that share a scale */
    const uint8_t *codes;
    const uint8_t *zeros; /* only for 4-bit integers; NULL if every zero is 8 */
    const uint8_t *scales;
    enum dtype scale_dtype; /* unused in MXFP4 */
    /* Activation order: each column's group as an int32, all in range. NULL if in order. */
    const uint8_t *groups;
    uint32_t zero_offset; /* was subtracted from each stored zero: 1 in GPTQ's first format */
    bool keeps_inputs;    /* in FP8: the inputs of its matmuls are not rounded to FP8 */
    uint64_t seed;
    float spread;
};

static inline const char *packing_name(enum packing packing)
{
    static const char *const names[] = {"none", "fp8", "awq", "gptq", "int4", "mxfp4"};
    return names[packing];
}

HOST_DEVICE bool packing_is_4_bit(enum packing packing)
{
    return packing != PACKING_NONE && packing != PACKING_FP8;
}

HOST_DEVICE uint32_t quantized_group_count(const struct quantized *q)
{
    return (q->columns - 1) / q->group_columns + 1;
}

HOST_DEVICE uint64_t quantized_scale_count(const struct quantized *q)
{
    return (uint64_t)((q->rows - 1) / q->group_rows + 1) * quantized_group_count(q);
}

HOST_DEVICE uint64_t quantized_scale_bytes(const struct quantized *q)
{
    return quantized_scale_count(q) *
           (q->packing == PACKING_MXFP4 ? 1 : dtype_bytes(q->scale_dtype));
}

/* Zeros come in words of eight rows. */
HOST_DEVICE uint64_t quantized_zero_bytes(const struct quantized *q)
{
    return (uint64_t)((q->rows + 7) / 8) * quantized_group_count(q) * sizeof(uint32_t);
}

HOST_DEVICE uint32_t quantized_group(const struct quantized *q, uint32_t column)
{
    uint32_t group = column / q->group_columns;
    if (q->groups)
        memcpy(&group, q->groups + (size_t)column * sizeof group, sizeof group);
    return group;
}

/* The low half of a byte comes first. Of each eight neighbours, AWQ puts the even ones first. */
HOST_DEVICE uint32_t quantized_nibble(const struct quantized *q, const uint8_t *bytes, uint64_t at)
{
    if (q->packing == PACKING_AWQ)
        at = at / 8 * 8 + at % 2 * 4 + at % 8 / 2;
    return bytes[at / 2] >> (at % 2 * 4) & 15;
}

HOST_DEVICE uint32_t quantized_code(const struct quantized *q, uint32_t row, uint32_t column)
{
    if (!q->codes)
        return 1 + (uint32_t)(draw_bits(q->seed, (uint64_t)row * q->columns + column) >> 32) % 15;
    if (q->packing == PACKING_FP8)
        return q->codes[(uint64_t)row * q->columns + column];
    if (q->packing == PACKING_AWQ)
        return quantized_nibble(q, q->codes, (uint64_t)column * q->rows + row);
    if (q->packing != PACKING_GPTQ)
        return quantized_nibble(q, q->codes, (uint64_t)row * q->columns + column);
    return quantized_nibble(q, q->codes, ((uint64_t)(column / 8) * q->rows + row) * 8 + column % 8);
}

/* The zero point of a 4-bit group, from 0 to 15. GPTQModel subtracts the offset from a whole word
 * of eight zeros at once, so a zero of 0 borrows from its neighbour. The offset is therefore added
 * back to the whole word too. */
HOST_DEVICE uint32_t quantized_zero(const struct quantized *q, uint32_t row, uint32_t group)
{
    if (!q->zeros)
        return 8;
    uint64_t at = q->packing == PACKING_INT4
                      ? ((uint64_t)(row / 8) * quantized_group_count(q) + group) * 8 + row % 8
                      : (uint64_t)group * q->rows + row;
    uint32_t word;
    memcpy(&word, q->zeros + at / 8 * sizeof word, sizeof word);
    word += q->zero_offset * 0x11111111;
    return quantized_nibble(q, (const uint8_t *)&word, at % 8);
}

/* The scale has 8 significant bits, so that it fits a 16-bit number as a stored scale does. In
 * MXFP4 it is a power of two. */
HOST_DEVICE float quantized_random_scale(const struct quantized *q)
{
    int exponent;
    float fraction = frexpf(q->spread / 7.5F, &exponent);
    return q->packing == PACKING_MXFP4 ? ldexpf(1, exponent)
                                       : ldexpf(rintf(fraction * 0x1p8F), exponent - 8);
}

HOST_DEVICE float quantized_scale(const struct quantized *q, uint32_t row, uint32_t group)
{
    if (!q->codes)
        return quantized_random_scale(q);
    uint64_t at = q->packing == PACKING_AWQ || q->packing == PACKING_GPTQ
                      ? (uint64_t)group * q->rows + row
                      : (uint64_t)(row / q->group_rows) * quantized_group_count(q) + group;
    if (q->packing == PACKING_MXFP4)
        return ldexpf(1, q->scales[at] - MXFP4_SCALE_BIAS);
    return dtype_read(q->scale_dtype, q->scales, at);
}

/* E2M1: a sign, and one of 0, 0.5, 1, 1.5, 2, 3, 4 and 6. */
HOST_DEVICE float fp4_value(uint32_t code)
{
    uint32_t exponent = code >> 1 & 3;
    uint32_t halves = exponent ? (2 + (code & 1)) << (exponent - 1) : code & 1;
    return (code & 8 ? -0.5F : 0.5F) * (float)halves;
}

/* The weight that a code stands for in one group of a row. */
HOST_DEVICE float quantized_decode(const struct quantized *q, uint32_t code, uint32_t row,
                                   uint32_t group)
{
    float scale = quantized_scale(q, row, group);
    if (q->packing == PACKING_FP8)
        return fp8_value((uint8_t)code) * scale;
    if (q->packing == PACKING_MXFP4)
        return fp4_value(code) * scale;
    return ((float)code - (float)quantized_zero(q, row, group)) * scale;
}

HOST_DEVICE float quantized_weight(const struct quantized *q, uint32_t row, uint32_t column)
{
    return quantized_decode(q, quantized_code(q, row, column), row, quantized_group(q, column));
}
