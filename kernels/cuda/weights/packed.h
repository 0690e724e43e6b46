/* Quantized matrices as the GPU keeps them. packed.cuh has the layouts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/activation.h"
#include "kernels/host_device.h"

enum format {
    FORMAT_DTYPE, /* not packed: row-major, in the stream's dtype */
    FORMAT_FP8,
    /* These three lie in strips, which a kernel widens to the stream's dtype in its registers. */
    FORMAT_4_BIT,
    FORMAT_MXFP4,
    FORMAT_8_BIT, /* the FP8 of experts */
};

enum {
    CHUNK_SHIFT = 7,
    CHUNK_INPUTS = 1 << CHUNK_SHIFT, /* a packed matrix has whole chunks of inputs */
    LEAST_GROUP_SHIFT = 5,           /* in strips */
    WHOLE_ROW_SHIFT = 31,            /* in FP8 */
    NO_COLUMN = -1,                  /* marks padding in an order of inputs */
    FP8_ROW_MULTIPLE = 8,
    STRIP_CHANNELS = 16,
    GEMM_4_BIT_ROWS = 160, /* with more rows, it is faster to unpack the matrix first */
};

struct packed {
    enum format format;
    uint32_t outputs;
    uint32_t inputs;
    uint32_t group_shift; /* log2 of the neighbouring inputs that share a scale */
    bool is_gated;        /* the first half of the outputs are gates, and the second their ups */
    enum activation activation; /* if it is gated */
    uint8_t *codes;             /* or with FORMAT_DTYPE the numbers themselves */
    float *scales;              /* in MXFP4, each is only the byte that holds a float's exponent */
    /* In FP8: each weight is rounded to the stream's dtype, and no input is rounded to FP8. */
    bool keeps_inputs;
};

HOST_DEVICE uint32_t packed_group_count(const struct packed *matrix)
{
    return ((matrix->inputs - 1) >> matrix->group_shift) + 1;
}

HOST_DEVICE uint32_t format_code_bits(enum format format)
{
    return format == FORMAT_FP8 || format == FORMAT_8_BIT ? 8 : 4;
}

/* The bytes that one output's scales take. */
HOST_DEVICE uint32_t packed_scale_bytes(const struct packed *matrix)
{
    return packed_group_count(matrix) * (matrix->format == FORMAT_MXFP4 ? 1 : sizeof(float));
}
