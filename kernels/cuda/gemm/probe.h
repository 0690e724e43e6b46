/* Launchers of the kernels that test in which order a GEMM sums. */
#pragma once

#include "kernels/cuda/gemm/gemm.h"

EXTERN_C_BEGIN

enum {
    PROBE_ROWS = 16, /* a probe's inputs and outputs repeat after this many rows */
};

/* Operands whose products cancel, so that a result is nothing but the rounding of its sum. */
void probe_fill_operands(const struct stream *stream, struct gemm_shape shape, void *matrix,
                         void *input, uint32_t rows);
void probe_fill_output(const struct stream *stream, struct gemm gemm);
/* Sets *differs unless every row of the output has the bits of its row of `expected`. */
void probe_compare(const struct stream *stream, struct gemm gemm, const void *expected,
                   uint32_t *differs);

EXTERN_C_END
