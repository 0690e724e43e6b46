/* Calls cuBLASLt, and proves at start-up that it may. */
#include "kernels/cuda/multiplier.h"

#include "kernels/cuda/bucket.h"

enum {
    CANDIDATES = 4, /* of cuBLASLt's suggestions, best first */
};

struct choice {
    cublasLtMatmulAlgo_t algorithm;
    bool uses_library;
};

struct shape_choices {
    struct shape_choices *next;
    struct product_shape shape;
    uint32_t max_rows;
    struct choice buckets[];
};

/* A product in cuBLASLt's column-major terms: output = transpose(matrix) * input. */
struct description {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t matrix;
    cublasLtMatrixLayoutOpaque_t input;
    cublasLtMatrixLayoutOpaque_t output;
};

struct probe {
    struct multiplier *multiplier;
    struct product product;
    void *expected;    /* PROBE_ROWS rows from our own kernel */
    uint32_t *differs; /* on the GPU */
};

static void product_describe(struct description *description, enum dtype dtype,
                             struct product product)
{
    struct product_shape shape = product.shape;
    cudaDataType type = dtype == DTYPE_FLOAT16 ? CUDA_R_16F : CUDA_R_16BF;
    cudaDataType output_type = shape.output == PRODUCT_STORE_DTYPE ? type : CUDA_R_32F;
    cublasOperation_t transpose = CUBLAS_OP_T;
    cublasLtMatmulDescInit(&description->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(&description->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                   sizeof transpose);
    cublasLtMatrixLayoutInit(&description->matrix, type, shape.inputs, shape.outputs, shape.inputs);
    cublasLtMatrixLayoutInit(&description->input, type, shape.inputs, product.rows, shape.inputs);
    cublasLtMatrixLayoutInit(&description->output, output_type, shape.outputs, product.rows,
                             shape.outputs);
}

static bool library_launch(const struct multiplier *multiplier, struct product product,
                           const cublasLtMatmulAlgo_t *algorithm)
{
    const struct stream *stream = &multiplier->context->stream;
    struct description d;
    product_describe(&d, stream->dtype, product);
    float alpha = 1;
    float beta = product.shape.output == PRODUCT_ADD_TO_FLOAT ? 1 : 0;
    return cublasLtMatmul(multiplier->library, &d.operation, &alpha, product.matrix, &d.matrix,
                          product.input, &d.input, &beta, product.output, &d.output, product.output,
                          &d.output, algorithm, NULL, 0, stream->handle) == CUBLAS_STATUS_SUCCESS;
}

/* With no workspace and no reduction scheme, none of them splits a sum. */
static int library_suggest(const struct multiplier *multiplier, struct product product,
                           cublasLtMatmulHeuristicResult_t candidates[CANDIDATES])
{
    struct description d;
    product_describe(&d, multiplier->context->stream.dtype, product);
    cublasLtMatmulPreferenceOpaque_t preference;
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_NONE;
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                         &schemes, sizeof schemes);
    int count = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        multiplier->library, &d.operation, &d.matrix, &d.input, &d.output, &d.output, &preference,
        CANDIDATES, candidates, &count);
    return status == CUBLAS_STATUS_SUCCESS ? count : 0;
}

/* A failure of the GPU reads as a mismatch here, and shows when the probe finishes. */
static bool probe_matches(const struct probe *probe, const cublasLtMatmulAlgo_t *algorithm,
                          uint32_t rows)
{
    const struct stream *stream = &probe->multiplier->context->stream;
    struct product product = probe->product;
    product.rows = rows;
    cudaMemsetAsync(probe->differs, 0, sizeof *probe->differs, stream->handle);
    probe_fill_output(stream, product);
    if (!library_launch(probe->multiplier, product, algorithm))
        return false;
    probe_compare(stream, product, probe->expected, probe->differs);
    uint32_t differs = 1;
    cudaMemcpyAsync(&differs, probe->differs, sizeof differs, cudaMemcpyDeviceToHost,
                    stream->handle);
    return cudaStreamSynchronize(stream->handle) == cudaSuccess && !differs;
}

static struct choice probe_bucket(const struct probe *probe, uint32_t least_rows,
                                  uint32_t most_rows)
{
    struct product product = probe->product;
    product.rows = most_rows;
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    int count = library_suggest(probe->multiplier, product, candidates);
    for (int i = 0; i < count; i++) {
        const cublasLtMatmulAlgo_t *algorithm = &candidates[i].algo;
        if (probe_matches(probe, algorithm, most_rows) &&
            probe_matches(probe, algorithm, least_rows))
            return (struct choice){*algorithm, true};
    }
    return (struct choice){.uses_library = false};
}

static void probe_buckets(const struct probe *probe, struct shape_choices *choices)
{
    /* Overlap lets our kernel fetch weights early, which cuBLASLt cannot make up for. */
    bool overlaps = probe->multiplier->context->stream.overlaps;
    uint32_t least_rows = overlaps ? PRODUCT_NARROW_ROWS + 1 : 1;
    while (least_rows <= choices->max_rows) {
        uint32_t most_rows = MIN(bucket_end(least_rows), choices->max_rows);
        struct choice choice = probe_bucket(probe, least_rows, most_rows);
        if (!choice.uses_library)
            log_write(probe->multiplier->log, TROUPE_LOG_DEBUG,
                      "cuBLASLt sums a %u x %u product of %u to %u rows in another order, so "
                      "Troupe's own kernel runs it",
                      choices->shape.outputs, choices->shape.inputs, least_rows, most_rows);
        choices->buckets[bucket_index(most_rows)] = choice;
        least_rows = most_rows + 1;
    }
}

static bool probe_run(struct multiplier *multiplier, struct shape_choices *choices,
                      struct error *error)
{
    static const char doing[] = "testing cuBLASLt";
    struct context *context = multiplier->context;
    struct product_shape shape = choices->shape;
    uint64_t rows = MAX(choices->max_rows, PROBE_ROWS);
    uint64_t input_row_bytes = shape.inputs * dtype_bytes(context->stream.dtype);
    uint64_t output_row_bytes = shape.outputs * sizeof(float);
    /* Each part starts on 256 bytes, as cuBLASLt assumes. */
    uint64_t output_at = shape.outputs * input_row_bytes;
    uint64_t expected_at = output_at + rows * output_row_bytes;
    uint64_t input_at = expected_at + PROBE_ROWS * output_row_bytes;
    uint64_t differs_at = input_at + rows * input_row_bytes;
    char *memory = context_allocate(
        context, PLACE_GPU, differs_at + sizeof(uint32_t), "one matrix product of this model",
        "Lower --step-tokens, or use a smaller model or a larger GPU", error);
    if (!memory)
        return false;

    struct probe probe = {
        .multiplier = multiplier,
        .product = {shape, memory, memory + input_at, memory + output_at, 0},
        .expected = memory + expected_at,
        .differs = (uint32_t *)(memory + differs_at),
    };
    probe_fill_operands(&context->stream, shape, memory, memory + input_at, rows);
    /* A product reads its matrix early, so that must be complete. */
    if (!context_finish(context, doing, error))
        return false;
    struct product reference = {shape, memory, probe.product.input, probe.expected, PROBE_ROWS};
    probe_fill_output(&context->stream, reference);
    product_launch(&context->stream, reference);
    probe_buckets(&probe, choices);
    bool finished = context_finish(context, doing, error);
    context_free_last(context);
    return finished;
}

static const struct shape_choices *choices_find(const struct multiplier *multiplier,
                                                struct product_shape shape, uint32_t rows)
{
    for (const struct shape_choices *at = multiplier->shapes; at; at = at->next) {
        if (at->shape.outputs == shape.outputs && at->shape.inputs == shape.inputs &&
            at->shape.output == shape.output && at->max_rows >= rows)
            return at;
    }
    return NULL;
}

bool multiplier_prepare(struct multiplier *multiplier, struct product_shape shape,
                        uint32_t max_rows, struct error *error)
{
    struct context *context = multiplier->context;
    if (!context->stream.uses_tensor_cores || choices_find(multiplier, shape, max_rows))
        return true;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (!multiplier->library)
        status = cublasLtCreate(&multiplier->library);
    if (status != CUBLAS_STATUS_SUCCESS)
        return error_set(error, TROUPE_DEVICE,
                         "cuBLASLt did not start: %s. Use --kernels portable or --devices cpu",
                         cublasLtGetStatusString(status));

    size_t buckets = bucket_index(max_rows) + 1;
    struct shape_choices *choices =
        arena_new(&context->arena, 1, sizeof *choices + buckets * sizeof(struct choice));
    if (!choices)
        return error_no_memory(error);
    *choices = (struct shape_choices){multiplier->shapes, shape, max_rows};
    multiplier->shapes = choices;
    return probe_run(multiplier, choices, error);
}

void multiplier_close(struct multiplier *multiplier)
{
    if (multiplier->library)
        cublasLtDestroy(multiplier->library);
}

void multiplier_launch(const struct multiplier *multiplier, struct product product)
{
    const struct stream *stream = &multiplier->context->stream;
    if (!stream->uses_tensor_cores) {
        product_portable_launch(stream, product);
        return;
    }
    const struct shape_choices *choices = choices_find(multiplier, product.shape, product.rows);
    const struct choice *choice = choices ? &choices->buckets[bucket_index(product.rows)] : NULL;
    if (!choice || !choice->uses_library ||
        !library_launch(multiplier, product, &choice->algorithm))
        product_launch(stream, product);
}
