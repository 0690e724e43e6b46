/* cuBLASLt, as this back end calls it. Nothing here promises the right bits: see audition.h. */
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/launch.h"

enum {
    LIBRARY_CANDIDATES = 8,
};

/* Returns how many algorithms it suggests, its favourite first. */
int library_suggest(cublasLtHandle_t library, const struct stream *stream, struct gemm gemm,
                    cublasLtMatmulHeuristicResult_t candidates[LIBRARY_CANDIDATES]);
/* False if the algorithm does not take this product. */
bool library_launch(cublasLtHandle_t library, const struct stream *stream, struct gemm gemm,
                    const cublasLtMatmulAlgo_t *algorithm);
