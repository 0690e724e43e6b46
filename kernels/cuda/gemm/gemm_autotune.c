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

static struct product product_with_rows(const struct audition *audition, uint32_t rows)
{
    struct product product = audition->product;
    product.rows = rows;
    return product;
}

static bool algorithm_matches(const struct audition *audition,
                              const cublasLtMatmulAlgo_t *algorithm, uint32_t rows)
{
    const struct stream *stream = &audition->context->stream;
    struct product product = product_with_rows(audition, rows);
    cudaMemsetAsync(audition->differs, 0, sizeof *audition->differs, stream->handle);
    probe_fill_output(stream, product);
    if (!library_launch(audition->library, stream, product, algorithm))
        return false;
    probe_compare(stream, product, audition->expected, audition->differs);
    uint32_t differs = 1;
    cudaMemcpyAsync(&differs, audition->differs, sizeof differs, cudaMemcpyDeviceToHost,
                    stream->handle);
    return cudaStreamSynchronize(stream->handle) == cudaSuccess && !differs;
}

/* The best of a few tries, each with the matrix as cold as a step finds it. It gives up on an
 * algorithm that is far behind `to_beat_ms`. */
static float algorithm_time_ms(const struct audition *audition,
                               const cublasLtMatmulAlgo_t *algorithm, uint32_t rows,
                               float to_beat_ms)
{
    const struct stream *stream = &audition->context->stream;
    float best_ms = INFINITY;
    for (int i = 0; i < TRIES && (i < 2 || best_ms < 1.05F * to_beat_ms); i++) {
        read_launch(stream, audition->filler, FILLER_BYTES);
        cudaEventRecord(audition->start, stream->handle);
        if (!library_launch(audition->library, stream, product_with_rows(audition, rows),
                            algorithm))
            break;
        cudaEventRecord(audition->end, stream->handle);
        cudaEventSynchronize(audition->end);
        float time_ms = INFINITY;
        cudaEventElapsedTime(&time_ms, audition->start, audition->end);
        best_ms = fminf(best_ms, time_ms);
    }
    return best_ms;
}

bool audition_choose(const struct audition *audition, uint32_t least_rows, uint32_t most_rows,
                     cublasLtMatmulAlgo_t *algorithm)
{
    cublasLtMatmulHeuristicResult_t candidates[LIBRARY_CANDIDATES];
    int count = library_suggest(audition->library, &audition->context->stream,
                                product_with_rows(audition, most_rows), candidates);
    float best_ms = INFINITY;
    for (int i = 0; i < count; i++) {
        const cublasLtMatmulAlgo_t *candidate = &candidates[i].algo;
        float time_ms =
            audition->is_timed ? algorithm_time_ms(audition, candidate, most_rows, best_ms) : 0;
        if (time_ms < CLEAR_WIN * best_ms && algorithm_matches(audition, candidate, most_rows) &&
            algorithm_matches(audition, candidate, least_rows)) {
            *algorithm = *candidate;
            best_ms = time_ms;
        }
    }
    return isfinite(best_ms);
}

static bool operands_allocate(struct audition *audition, uint64_t rows, struct error *error)
{
    struct product_shape shape = audition->product.shape;
    uint64_t input_row_bytes = shape.inputs * dtype_bytes(audition->context->stream.dtype);
    uint64_t output_row_bytes = shape.outputs * sizeof(float);
    /* Each operand starts on 256 bytes, as cuBLASLt assumes. */
    uint64_t matrix_at = audition->is_timed ? FILLER_BYTES : 0;
    uint64_t output_at = matrix_at + shape.outputs * input_row_bytes;
    uint64_t expected_at = output_at + rows * output_row_bytes;
    uint64_t input_at = expected_at + PROBE_ROWS * output_row_bytes;
    uint64_t differs_at = input_at + rows * input_row_bytes;
    char *memory =
        context_allocate(audition->context, PLACE_GPU, differs_at + sizeof(uint32_t),
                         "one matrix product of this model",
                         "Lower --step-tokens, or use a smaller model or a larger GPU", error);
    if (!memory)
        return false;
    audition->product =
        (struct product){shape, memory + matrix_at, memory + input_at, memory + output_at, 0};
    audition->expected = memory + expected_at;
    audition->differs = (uint32_t *)(memory + differs_at);
    audition->filler = memory;
    const struct stream *stream = &audition->context->stream;
    cudaMemsetAsync(memory, 0, matrix_at, stream->handle);
    probe_fill_operands(stream, shape, memory + matrix_at, memory + input_at, rows);
    return true;
}

bool audition_open(struct audition *audition, uint32_t max_rows, struct error *error)
{
    struct context *context = audition->context;
    if (!operands_allocate(audition, MAX(max_rows, PROBE_ROWS), error))
        return false;
    cudaEventCreate(&audition->start);
    cudaEventCreate(&audition->end);
    struct product reference = product_with_rows(audition, PROBE_ROWS);
    reference.output = audition->expected;
    probe_fill_output(&context->stream, reference);
    product_launch(&context->stream, reference);
    return true;
}

bool audition_close(struct audition *audition, struct error *error)
{
    bool finished = context_finish(audition->context, "testing cuBLASLt", error);
    cudaEventDestroy(audition->start);
    cudaEventDestroy(audition->end);
    context_free(audition->context, audition->filler);
    return finished;
}
