/* Launchers of the GEMM kernels for packed matrices. */
#pragma once

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/gemm/inputs.h"
#include "kernels/cuda/weights/packed.h"

EXTERN_C_BEGIN

/* `gemm.matrix` is unused, and `gemm.shape.inputs` is the width of an input row. On tensor cores, a
 * gated matrix stores its activation, which is half as wide. */
struct packed_gemm {
    struct packed matrix;
    struct gemm gemm;
    const float *gate_bias;   /* may be NULL */
    struct fp8_inputs inputs; /* for FP8 on tensor cores, in place of gemm.input */
};

void gemm_fp8_launch(const struct stream *stream, struct packed_gemm gemm);
void gemm_fp8_hopper_launch(const struct stream *stream, struct packed_gemm gemm);
void gemm_4_bit_launch(const struct stream *stream, struct packed_gemm gemm);
/* This one is in gemm_narrow.cu. It is for FP8 that keeps its inputs, and up to GEMM_NARROW_ROWS
 * rows. */
void gemm_widening_launch(const struct stream *stream, struct packed_gemm gemm);
/* Takes any format. For FORMAT_DTYPE it uses gemm.matrix. */
void gemm_portable_launch(const struct stream *stream, struct packed_gemm gemm);

EXTERN_C_END
