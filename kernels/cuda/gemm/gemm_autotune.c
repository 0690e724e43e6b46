/* Tests and times cuBLASLt's algorithms on the operands of probe.cu. */
#include "kernels/cuda/gemm/gemm_autotune.h"

#include <math.h>

#include "kernels/cuda/gemm/probe.h"
#include "kernels/cuda/transfer.h"
#include "runtime/integer.h"

enum {
    L2_FLUSH_BYTES = 96 << 20,
    TRIES = 3, /* the first may have to load the algorithm's code */
};

/* An algorithm must beat an earlier suggestion by more than the timing's noise. */
#define MAX_TIME_RATIO 0.99F

static struct gemm gemm_with_rows(const struct gemm_autotune *tuner, uint32_t rows)
{
    struct gemm gemm = tuner->gemm;
    gemm.rows = rows;
    return gemm;
}

static bool algorithm_matches(const struct gemm_autotune *tuner,
                              const cublasLtMatmulAlgo_t *algorithm, uint32_t rows)
{
    const struct stream *stream = &tuner->context->stream;
    struct gemm gemm = gemm_with_rows(tuner, rows);
    cudaMemsetAsync(tuner->differs, 0, sizeof *tuner->differs, stream->handle);
    probe_fill_output(stream, gemm);
    if (!cublaslt_launch(tuner->cublaslt, stream, gemm, algorithm))
        return false;
    probe_compare(stream, gemm, tuner->expected, tuner->differs);
    uint32_t differs = 1;
    cudaMemcpyAsync(&differs, tuner->differs, sizeof differs, cudaMemcpyDeviceToHost,
                    stream->handle);
    return cudaStreamSynchronize(stream->handle) == cudaSuccess && !differs;
}

/* Returns the best of a few tries, each with the matrix out of L2, as it is in a step. It stops
 * early for an algorithm that is far behind `to_beat_ms`. */
static float algorithm_time_ms(const struct gemm_autotune *tuner,
                               const cublasLtMatmulAlgo_t *algorithm, uint32_t rows,
                               float to_beat_ms)
{
    const struct stream *stream = &tuner->context->stream;
    float best_ms = INFINITY;
    for (int i = 0; i < TRIES && (i < 2 || best_ms < 1.05F * to_beat_ms); i++) {
        read_launch(stream, tuner->l2_flush, L2_FLUSH_BYTES);
        cudaEventRecord(tuner->start, stream->handle);
        if (!cublaslt_launch(tuner->cublaslt, stream, gemm_with_rows(tuner, rows), algorithm))
            break;
        cudaEventRecord(tuner->end, stream->handle);
        cudaEventSynchronize(tuner->end);
        float time_ms = INFINITY;
        cudaEventElapsedTime(&time_ms, tuner->start, tuner->end);
        best_ms = fminf(best_ms, time_ms);
    }
    return best_ms;
}

bool gemm_autotune_choose(const struct gemm_autotune *tuner, uint32_t least_rows,
                          uint32_t most_rows, cublasLtMatmulAlgo_t *algorithm)
{
    cublasLtMatmulHeuristicResult_t candidates[MAX_ALGORITHMS];
    int count = cublaslt_heuristics(tuner->cublaslt, &tuner->context->stream,
                                    gemm_with_rows(tuner, most_rows), candidates);
    float best_ms = INFINITY;
    for (int i = 0; i < count; i++) {
        const cublasLtMatmulAlgo_t *candidate = &candidates[i].algo;
        float time_ms =
            tuner->is_timed ? algorithm_time_ms(tuner, candidate, most_rows, best_ms) : 0;
        if (time_ms < MAX_TIME_RATIO * best_ms && algorithm_matches(tuner, candidate, most_rows) &&
            algorithm_matches(tuner, candidate, least_rows)) {
            *algorithm = *candidate;
            best_ms = time_ms;
        }
    }
    return isfinite(best_ms);
}

static bool operands_allocate(struct gemm_autotune *tuner, uint64_t rows, struct error *error)
{
    struct gemm_shape shape = tuner->gemm.shape;
    uint64_t input_row_bytes = shape.inputs * dtype_bytes(tuner->context->stream.dtype);
    uint64_t output_row_bytes = shape.outputs * sizeof(float);
    /* Each operand starts on 256 bytes, as cuBLASLt assumes. */
    uint64_t matrix_at = tuner->is_timed ? L2_FLUSH_BYTES : 0;
    uint64_t output_at = matrix_at + shape.outputs * input_row_bytes;
    uint64_t expected_at = output_at + rows * output_row_bytes;
    uint64_t input_at = expected_at + PROBE_ROWS * output_row_bytes;
    uint64_t differs_at = input_at + rows * input_row_bytes;
    char *memory = context_allocate(
        tuner->context, MEMORY_GPU, differs_at + sizeof(uint32_t), "one matmul of this model",
        "Lower --step-tokens, or use a smaller model or a larger GPU", error);
    if (!memory)
        return false;
    tuner->gemm =
        (struct gemm){shape, memory + matrix_at, memory + input_at, memory + output_at, 0};
    tuner->expected = memory + expected_at;
    tuner->differs = (uint32_t *)(memory + differs_at);
    tuner->l2_flush = memory;
    const struct stream *stream = &tuner->context->stream;
    cudaMemsetAsync(memory, 0, matrix_at, stream->handle);
    probe_fill_operands(stream, shape, memory + matrix_at, memory + input_at, rows);
    return true;
}

bool gemm_autotune_open(struct gemm_autotune *tuner, uint32_t max_rows, struct error *error)
{
    struct context *context = tuner->context;
    if (!operands_allocate(tuner, MAX(max_rows, PROBE_ROWS), error))
        return false;
    cudaEventCreate(&tuner->start);
    cudaEventCreate(&tuner->end);
    struct gemm reference = gemm_with_rows(tuner, PROBE_ROWS);
    reference.output = tuner->expected;
    probe_fill_output(&context->stream, reference);
    gemm_launch(&context->stream, reference);
    return true;
}

bool gemm_autotune_close(struct gemm_autotune *tuner, struct error *error)
{
    bool finished = context_synchronize(tuner->context, "testing cuBLASLt", error);
    cudaEventDestroy(tuner->start);
    cudaEventDestroy(tuner->end);
    context_free(tuner->context, tuner->l2_flush);
    return finished;
}
