/* Describes a GEMM to cuBLASLt. */
#include "kernels/cuda/gemm/cublaslt.h"

/* In column-major order, output = transpose(matrix) * input. */
struct description {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t matrix;
    cublasLtMatrixLayoutOpaque_t input;
    cublasLtMatrixLayoutOpaque_t output;
};

static void gemm_describe(struct description *description, enum dtype dtype, struct gemm gemm)
{
    struct gemm_shape shape = gemm.shape;
    cudaDataType type = dtype == DTYPE_FLOAT16 ? CUDA_R_16F : CUDA_R_16BF;
    cudaDataType output_type = shape.output == GEMM_STORE_DTYPE ? type : CUDA_R_32F;
    cublasOperation_t transpose = CUBLAS_OP_T;
    cublasLtMatmulDescInit(&description->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(&description->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                   sizeof transpose);
    cublasLtMatrixLayoutInit(&description->matrix, type, shape.inputs, shape.outputs, shape.inputs);
    cublasLtMatrixLayoutInit(&description->input, type, shape.inputs, gemm.rows, shape.inputs);
    cublasLtMatrixLayoutInit(&description->output, output_type, shape.outputs, gemm.rows,
                             shape.outputs);
}

bool cublaslt_launch(cublasLtHandle_t cublaslt, const struct stream *stream, struct gemm gemm,
                     const cublasLtMatmulAlgo_t *algorithm)
{
    struct description d;
    gemm_describe(&d, stream->dtype, gemm);
    float alpha = 1;
    float beta = gemm.shape.output == GEMM_ADD_TO_FLOAT ? 1 : 0;
    return cublasLtMatmul(cublaslt, &d.operation, &alpha, gemm.matrix, &d.matrix, gemm.input,
                          &d.input, &beta, gemm.output, &d.output, gemm.output, &d.output,
                          algorithm, NULL, 0, stream->handle) == CUBLAS_STATUS_SUCCESS;
}

/* With no workspace and no reduction scheme, no algorithm uses split-K. */
int cublaslt_heuristics(cublasLtHandle_t cublaslt, const struct stream *stream, struct gemm gemm,
                        cublasLtMatmulHeuristicResult_t candidates[MAX_ALGORITHMS])
{
    struct description d;
    gemm_describe(&d, stream->dtype, gemm);
    cublasLtMatmulPreferenceOpaque_t preference;
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_NONE;
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                         &schemes, sizeof schemes);
    int count = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(cublaslt, &d.operation, &d.matrix, &d.input, &d.output,
                                       &d.output, &preference, MAX_ALGORITHMS, candidates, &count);
    return status == CUBLAS_STATUS_SUCCESS ? count : 0;
}
