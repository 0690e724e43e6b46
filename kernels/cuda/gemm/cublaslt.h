/* cuBLASLt, as this back end calls it. Nothing here promises the right bits: see
 * gemm_autotune.h. */
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/gemm/gemm.h"

enum {
    MAX_ALGORITHMS = 8,
};

/* Returns the number of candidates, in the order of cuBLASLt's preference. */
int cublaslt_heuristics(cublasLtHandle_t cublaslt, const struct stream *stream, struct gemm gemm,
                        cublasLtMatmulHeuristicResult_t candidates[MAX_ALGORITHMS]);
/* Returns false if the algorithm does not support this GEMM. */
bool cublaslt_launch(cublasLtHandle_t cublaslt, const struct stream *stream, struct gemm gemm,
                     const cublasLtMatmulAlgo_t *algorithm);
