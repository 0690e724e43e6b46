/* Quantized matrices as the GPU keeps them, and the launchers of the kernels that make and use
 * them. Those follow the rules of launch.h. packed.cuh has the layouts. */
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/quantized.h"

#ifdef __cplusplus
extern "C" {
#endif

enum format {
    FORMAT_DTYPE, /* not packed: row-major, in the stream's dtype */
    FORMAT_FP8,
    FORMAT_4_BIT,
};

enum {
    CHUNK_SHIFT = 7,
    CHUNK_INPUTS = 1 << CHUNK_SHIFT, /* a packed matrix has whole chunks of inputs */
    LEAST_GROUP_SHIFT = 5,           /* in 4 bits */
    WHOLE_ROW_SHIFT = 31,            /* in FP8 */
    NO_COLUMN = -1,                  /* in an order: padding */
    FP8_ROW_MULTIPLE = 8,
    GEMM_4_BIT_ROWS = 160, /* for more, it is faster to unpack the matrix first */
};

struct packed {
    enum format format;
    uint32_t outputs;
    uint32_t inputs;
    uint32_t group_shift; /* log2 of the neighbouring inputs that share a scale */
    bool is_gated;        /* the first half of the outputs are gates, and the second their ups */
    uint8_t *codes;       /* or with FORMAT_DTYPE the numbers themselves */
    float *scales;
    /* In FP8: each weight is rounded to the stream's dtype, and no input is rounded to FP8. */
    bool keeps_inputs;
};

HOST_DEVICE uint32_t packed_group_count(const struct packed *matrix)
{
    return ((matrix->inputs - 1) >> matrix->group_shift) + 1;
}

/* ---- pack.cu -------------------------------------------------------------------------------- */

/* One tensor on its way into a zeroed packed matrix. All that it points to is on the GPU. */
struct pack_job {
    struct packed target;
    uint32_t first_output;
    const int32_t *order; /* the tensor's column for each input; NULL if they are the same */
    struct range rows;    /* the tensor's, within `stored`, like its columns */
    struct range columns;
    struct quantized stored;
    /* The part of `stored` that holds the tensor's codes. No others are on the GPU. */
    struct quantized submatrix;
    uint32_t submatrix_row;
    uint32_t submatrix_column;
};

void pack_launch(const struct stream *stream, struct pack_job job);
/* The same into rows of the stream's dtype, for a target that is not packed. */
void widen_launch(const struct stream *stream, struct pack_job job);
/* Rounds a matrix with no padding to FP8 codes in the same order, and a scale for each row. */
void weights_round_launch(const struct stream *stream, const void *source, enum dtype dtype,
                          float *scales, uint8_t *codes, uint32_t rows, uint32_t columns);
/* Writes the first `width` inputs of each output in the stream's dtype. */
void unpack_launch(const struct stream *stream, struct packed matrix, void *target, uint32_t width);

/* ---- inputs.cu ------------------------------------------------------------------------------ */

/* A step's rows as an FP8 product takes them, each with its own scale. */
struct fp8_inputs {
    uint8_t *codes; /* for a multiple of FP8_ROW_MULTIPLE rows */
    float *scales;
    uint32_t width; /* the matrix's inputs */
    uint32_t rows;
};

/* target[row][i] = source[row][order[i]] */
struct reordering {
    const void *source;
    void *target;
    const int32_t *order;
    uint32_t source_width;
    uint32_t target_width;
};

void reorder_launch(const struct stream *stream, struct reordering reordering, uint32_t rows);
void inputs_round_launch(const struct stream *stream, const void *source, uint32_t width,
                         struct fp8_inputs target);
/* In place of norm_launch and then that. It leaves the norm's own output alone. */
void norm_round_launch(const struct stream *stream, struct rms_norm norm, struct fp8_inputs target);

/* ---- product_fp8.cu, product_fp8_hopper.cu, product_4_bit.cu, product_portable.cu ----------- */

/* Of `product`, the matrix is unused, and the inputs are the width of a row of its input. On tensor
 * cores a gated matrix stores its activation, which is half as wide. */
struct packed_gemm {
    struct packed matrix;
    struct gemm gemm;
    const float *gate_bias;   /* may be NULL */
    struct fp8_inputs inputs; /* for FP8 on tensor cores, in place of the product's */
};

void gemm_fp8_launch(const struct stream *stream, struct packed_gemm gemm);
void gemm_fp8_hopper_launch(const struct stream *stream, struct packed_gemm gemm);
void gemm_4_bit_launch(const struct stream *stream, struct packed_gemm gemm);
/* In product_narrow.cu: for FP8 that keeps its inputs, and up to PRODUCT_NARROW_ROWS. */
void gemm_widening_launch(const struct stream *stream, struct packed_gemm gemm);
/* Takes any format, and for FORMAT_DTYPE the product's own matrix. */
void gemm_portable_launch(const struct stream *stream, struct packed_gemm gemm);

#ifdef __cplusplus
}
#endif
