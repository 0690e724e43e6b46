/* Finds the fastest of cuBLASLt's algorithms that gives the bits of our own kernel, for one shape.
 * The timing decides only speed, so it does no harm that it may vary from run to run. */
#pragma once

#include "kernels/cuda/gemm/cublaslt.h"
#include "kernels/cuda/host/context.h"

struct gemm_autotune {
    struct context *context;
    cublasLtHandle_t cublaslt;
    struct gemm gemm;
    bool is_timed; /* if false, the first match wins */

    void *expected;    /* PROBE_ROWS rows from our own kernel */
    uint32_t *differs; /* on the GPU */
    void *l2_flush;    /* reading it drives the matrix out of the L2 cache */
    cudaEvent_t start;
    cudaEvent_t end;
};

/* The caller sets `context`, `cublaslt`, `gemm.shape` and `is_timed`. This allocates the operands
 * of a GEMM of `max_rows`. If it succeeds, gemm_autotune_close must follow. */
bool gemm_autotune_open(struct gemm_autotune *tuner, uint32_t max_rows, struct error *error);
/* Returns false if no algorithm matches at both ends of the range of rows. */
bool gemm_autotune_choose(const struct gemm_autotune *tuner, uint32_t least_rows,
                          uint32_t most_rows, cublasLtMatmulAlgo_t *algorithm);
/* Reports any failure of the GPU, which until now has only looked like a mismatch. */
bool gemm_autotune_close(struct gemm_autotune *tuner, struct error *error);
