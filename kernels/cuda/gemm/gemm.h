/* Launchers of the GEMM kernels for matrices in the stream's dtype. */
#pragma once

#include "kernels/cuda/stream.h"

EXTERN_C_BEGIN

enum gemm_output {
    GEMM_STORE_DTYPE,
    GEMM_STORE_FLOAT,
    GEMM_ADD_TO_FLOAT,
};

struct gemm_shape {
    uint32_t outputs;
    uint32_t inputs;
    enum gemm_output output;
};

/* output[row] = matrix * input[row], each sum taken in the order of the inputs. */
struct gemm {
    struct gemm_shape shape;
    const void *matrix;
    const void *input;
    void *output;
    uint32_t rows;
};

enum {
    GEMM_NARROW_ROWS = 8,
};

void gemm_launch(const struct stream *stream, struct gemm gemm);
/* Takes up to GEMM_NARROW_ROWS rows. */
void gemm_narrow_launch(const struct stream *stream, struct gemm gemm);

EXTERN_C_END
