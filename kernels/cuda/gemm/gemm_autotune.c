/* Tests and times cuBLASLt's algorithms on the operands of probe.cu. */
#include "kernels/cuda/gemm/gemm_autotune.h"

#include <math.h>

#include "runtime/integer.h"

enum {
    FILLER_BYTES = 96 << 20,
    TRIES = 3, /* the first may have to load the algorithm's code */
};

/* An algorithm must beat an earlier suggestion by more than the timing's noise. */
#define CLEAR_WIN 0.99F

static struct gemm gemm_with_rows(const struct gemm_autotune *gemm_autotune, uint32_t rows)
{
    struct gemm gemm = gemm_autotune->gemm;
    gemm.rows = rows;
    return gemm;
}

static bool algorithm_matches(const struct gemm_autotune *gemm_autotune,
                              const cublasLtMatmulAlgo_t *algorithm, uint32_t rows)
{
    const struct stream *stream = &gemm_autotune->context->stream;
    struct gemm gemm = gemm_with_rows(gemm_autotune, rows);
    cudaMemsetAsync(gemm_autotune->differs, 0, sizeof *gemm_autotune->differs, stream->handle);
    probe_fill_output(stream, gemm);
    if (!library_launch(gemm_autotune->library, stream, gemm, algorithm))
        return false;
    probe_compare(stream, gemm, gemm_autotune->expected, gemm_autotune->differs);
    uint32_t differs = 1;
    cudaMemcpyAsync(&differs, gemm_autotune->differs, sizeof differs, cudaMemcpyDeviceToHost,
                    stream->handle);
    return cudaStreamSynchronize(stream->handle) == cudaSuccess && !differs;
}

/* The best of a few tries, each with the matrix as cold as a step finds it. It gives up on an
 * algorithm that is far behind `to_beat_ms`. */
static float algorithm_time_ms(const struct gemm_autotune *gemm_autotune,
                               const cublasLtMatmulAlgo_t *algorithm, uint32_t rows,
                               float to_beat_ms)
{
    const struct stream *stream = &gemm_autotune->context->stream;
    float best_ms = INFINITY;
    for (int i = 0; i < TRIES && (i < 2 || best_ms < 1.05F * to_beat_ms); i++) {
        read_launch(stream, gemm_autotune->filler, FILLER_BYTES);
        cudaEventRecord(gemm_autotune->start, stream->handle);
        if (!library_launch(gemm_autotune->library, stream, gemm_with_rows(gemm_autotune, rows),
                            algorithm))
            break;
        cudaEventRecord(gemm_autotune->end, stream->handle);
        cudaEventSynchronize(gemm_autotune->end);
        float time_ms = INFINITY;
        cudaEventElapsedTime(&time_ms, gemm_autotune->start, gemm_autotune->end);
        best_ms = fminf(best_ms, time_ms);
    }
    return best_ms;
}

bool gemm_autotune_choose(const struct gemm_autotune *gemm_autotune, uint32_t least_rows,
                          uint32_t most_rows, cublasLtMatmulAlgo_t *algorithm)
{
    cublasLtMatmulHeuristicResult_t candidates[LIBRARY_CANDIDATES];
    int count = library_suggest(gemm_autotune->library, &gemm_autotune->context->stream,
                                gemm_with_rows(gemm_autotune, most_rows), candidates);
    float best_ms = INFINITY;
    for (int i = 0; i < count; i++) {
        const cublasLtMatmulAlgo_t *candidate = &candidates[i].algo;
        float time_ms = gemm_autotune->is_timed
                            ? algorithm_time_ms(gemm_autotune, candidate, most_rows, best_ms)
                            : 0;
        if (time_ms < CLEAR_WIN * best_ms &&
            algorithm_matches(gemm_autotune, candidate, most_rows) &&
            algorithm_matches(gemm_autotune, candidate, least_rows)) {
            *algorithm = *candidate;
            best_ms = time_ms;
        }
    }
    return isfinite(best_ms);
}

static bool operands_allocate(struct gemm_autotune *gemm_autotune, uint64_t rows,
                              struct error *error)
{
    struct gemm_shape shape = gemm_autotune->gemm.shape;
    uint64_t input_row_bytes = shape.inputs * dtype_bytes(gemm_autotune->context->stream.dtype);
    uint64_t output_row_bytes = shape.outputs * sizeof(float);
    /* Each operand starts on 256 bytes, as cuBLASLt assumes. */
    uint64_t matrix_at = gemm_autotune->is_timed ? FILLER_BYTES : 0;
    uint64_t output_at = matrix_at + shape.outputs * input_row_bytes;
    uint64_t expected_at = output_at + rows * output_row_bytes;
    uint64_t input_at = expected_at + PROBE_ROWS * output_row_bytes;
    uint64_t differs_at = input_at + rows * input_row_bytes;
    char *memory =
        context_allocate(gemm_autotune->context, PLACE_GPU, differs_at + sizeof(uint32_t),
                         "one matrix product of this model",
                         "Lower --step-tokens, or use a smaller model or a larger GPU", error);
    if (!memory)
        return false;
    gemm_autotune->gemm =
        (struct gemm){shape, memory + matrix_at, memory + input_at, memory + output_at, 0};
    gemm_autotune->expected = memory + expected_at;
    gemm_autotune->differs = (uint32_t *)(memory + differs_at);
    gemm_autotune->filler = memory;
    const struct stream *stream = &gemm_autotune->context->stream;
    cudaMemsetAsync(memory, 0, matrix_at, stream->handle);
    probe_fill_operands(stream, shape, memory + matrix_at, memory + input_at, rows);
    return true;
}

bool gemm_autotune_open(struct gemm_autotune *gemm_autotune, uint32_t max_rows, struct error *error)
{
    struct context *context = gemm_autotune->context;
    if (!operands_allocate(gemm_autotune, MAX(max_rows, PROBE_ROWS), error))
        return false;
    cudaEventCreate(&gemm_autotune->start);
    cudaEventCreate(&gemm_autotune->end);
    struct gemm reference = gemm_with_rows(gemm_autotune, PROBE_ROWS);
    reference.output = gemm_autotune->expected;
    probe_fill_output(&context->stream, reference);
    gemm_launch(&context->stream, reference);
    return true;
}

bool gemm_autotune_close(struct gemm_autotune *gemm_autotune, struct error *error)
{
    bool finished = context_finish(gemm_autotune->context, "testing cuBLASLt", error);
    cudaEventDestroy(gemm_autotune->start);
    cudaEventDestroy(gemm_autotune->end);
    context_free(gemm_autotune->context, gemm_autotune->filler);
    return finished;
}
