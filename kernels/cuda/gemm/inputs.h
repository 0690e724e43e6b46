/* Launchers of the kernels that prepare a step's rows for a packed matrix. */
#pragma once

#include "kernels/cuda/rowwise/rowwise.h"

EXTERN_C_BEGIN

/* A step's rows as an FP8 GEMM takes them, each with its own scale. */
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
/* Fuses norm_launch and inputs_round_launch. It does not write the norm's own output. */
void norm_round_launch(const struct stream *stream, struct rms_norm norm, struct fp8_inputs target);

EXTERN_C_END
