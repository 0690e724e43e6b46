/* cuBLASLt, as this back end calls it. Nothing here promises the right bits: see audition.h. */
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/gemm/gemm.h"

enum {
    MAX_ALGORITHMS = 8,
};

/* Returns how many algorithms it suggests, its favourite first. */
int cublaslt_heuristics(cublasLtHandle_t cublaslt, const struct stream *stream, struct gemm gemm,
                        cublasLtMatmulHeuristicResult_t candidates[MAX_ALGORITHMS]);
/* False if the algorithm does not take this product. */
bool cublaslt_launch(cublasLtHandle_t cublaslt, const struct stream *stream, struct gemm gemm,
                     const cublasLtMatmulAlgo_t *algorithm);
