/* Remembers which kernel runs each shape at each bucket of rows. */
#include "kernels/cuda/gemm/gemm_dispatch.h"

#include "kernels/cuda/gemm/gemm_autotune.h"
#include "kernels/cuda/host/bucket.h"

enum {
    LEAST_TIMED_WEIGHTS = 4 << 20, /* below this a launch costs more than any choice can save */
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

/* Overlap lets our kernel fetch weights early, which cuBLASLt cannot make up for. */
bool multiplier_is_narrow(const struct multiplier *multiplier, uint32_t rows)
{
    const struct stream *stream = &multiplier->context->stream;
    return stream->uses_tensor_cores && stream->overlaps && rows <= PRODUCT_NARROW_ROWS;
}

static bool choices_make(struct multiplier *multiplier, struct shape_choices *choices,
                         struct error *error)
{
    struct product_shape shape = choices->shape;
    struct audition audition = {
        .context = multiplier->context,
        .library = multiplier->library,
        .product.shape = shape,
        .is_timed = !multiplier->takes_first_match &&
                    (uint64_t)shape.outputs * shape.inputs >= LEAST_TIMED_WEIGHTS,
    };
    if (!audition_open(&audition, choices->max_rows, error))
        return false;
    for (uint32_t most_rows = 0; most_rows < choices->max_rows;) {
        uint32_t least_rows = most_rows + 1;
        most_rows = MIN(bucket_end(least_rows), choices->max_rows);
        if (multiplier_is_narrow(multiplier, most_rows))
            continue;
        struct choice *choice = &choices->buckets[bucket_index(most_rows)];
        choice->uses_library =
            audition_choose(&audition, least_rows, most_rows, &choice->algorithm);
        if (!choice->uses_library)
            log_write(multiplier->log, TROUPE_LOG_DEBUG,
                      "cuBLASLt sums a %u x %u product of %u to %u rows in another order, so "
                      "Troupe's own kernel runs it",
                      shape.outputs, shape.inputs, least_rows, most_rows);
    }
    return audition_close(&audition, error);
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
    if (!multiplier->uses_library || choices_find(multiplier, shape, max_rows))
        return true;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (!multiplier->library)
        status = cublasLtCreate(&multiplier->library);
    if (status != CUBLAS_STATUS_SUCCESS)
        return error_set(error, TROUPE_DEVICE,
                         "cuBLASLt did not start: %s. Use --kernels own, which does without it",
                         cublasLtGetStatusString(status));

    size_t buckets = bucket_index(max_rows) + 1;
    struct shape_choices *choices =
        arena_new(&context->arena, 1, sizeof *choices + buckets * sizeof(struct choice));
    if (!choices)
        return error_no_memory(error);
    *choices = (struct shape_choices){multiplier->shapes, shape, max_rows};
    multiplier->shapes = choices;
    return choices_make(multiplier, choices, error);
}

void multiplier_close(struct multiplier *multiplier)
{
    if (multiplier->library)
        cublasLtDestroy(multiplier->library);
}

void multiplier_launch(const struct multiplier *multiplier, struct product product)
{
    const struct stream *stream = &multiplier->context->stream;
    const struct shape_choices *choices = choices_find(multiplier, product.shape, product.rows);
    const struct choice *choice = choices ? &choices->buckets[bucket_index(product.rows)] : NULL;
    if (choice && choice->uses_library &&
        library_launch(multiplier->library, stream, product, &choice->algorithm))
        return;
    if (product.rows <= PRODUCT_NARROW_ROWS)
        product_narrow_launch(stream, product);
    else
        product_launch(stream, product);
}
