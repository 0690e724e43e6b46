/* Remembers which kernel runs each shape at each bucket of rows. */
#include "kernels/cuda/gemm/gemm_dispatch.h"

#include "kernels/cuda/gemm/gemm_autotune.h"
#include "kernels/cuda/host/bucket.h"

enum {
    LEAST_TIMED_WEIGHTS = 4 << 20, /* below this a launch costs more than any choice can save */
};

struct choice {
    cublasLtMatmulAlgo_t algorithm;
    bool uses_cublaslt;
};

struct shape_choices {
    struct shape_choices *next;
    struct gemm_shape shape;
    uint32_t max_rows;
    struct choice buckets[];
};

/* Programmatic dependent launch lets our kernel fetch weights early, which cuBLASLt cannot make up
 * for. */
bool gemm_dispatch_is_narrow(const struct gemm_dispatch *dispatch, uint32_t rows)
{
    const struct stream *stream = &dispatch->context->stream;
    return stream->uses_tensor_cores && stream->uses_pdl && rows <= GEMM_NARROW_ROWS;
}

static bool choices_make(struct gemm_dispatch *dispatch, struct shape_choices *choices,
                         struct error *error)
{
    struct gemm_shape shape = choices->shape;
    struct gemm_autotune tuner = {
        .context = dispatch->context,
        .cublaslt = dispatch->cublaslt,
        .gemm.shape = shape,
        .is_timed = !dispatch->takes_first_match &&
                    (uint64_t)shape.outputs * shape.inputs >= LEAST_TIMED_WEIGHTS,
    };
    if (!gemm_autotune_open(&tuner, choices->max_rows, error))
        return false;
    for (uint32_t most_rows = 0; most_rows < choices->max_rows;) {
        uint32_t least_rows = most_rows + 1;
        most_rows = MIN(bucket_end(least_rows), choices->max_rows);
        if (gemm_dispatch_is_narrow(dispatch, most_rows))
            continue;
        struct choice *choice = &choices->buckets[bucket_index(most_rows)];
        choice->uses_cublaslt =
            gemm_autotune_choose(&tuner, least_rows, most_rows, &choice->algorithm);
        if (!choice->uses_cublaslt)
            log_write(dispatch->log, TROUPE_LOG_DEBUG,
                      "cuBLASLt sums a %u x %u matmul of %u to %u rows in another order, so "
                      "Troupe's own kernel runs it",
                      shape.outputs, shape.inputs, least_rows, most_rows);
    }
    return gemm_autotune_close(&tuner, error);
}

static const struct shape_choices *choices_find(const struct gemm_dispatch *dispatch,
                                                struct gemm_shape shape, uint32_t rows)
{
    for (const struct shape_choices *at = dispatch->shapes; at; at = at->next) {
        if (at->shape.outputs == shape.outputs && at->shape.inputs == shape.inputs &&
            at->shape.output == shape.output && at->max_rows >= rows)
            return at;
    }
    return NULL;
}

bool gemm_dispatch_prepare(struct gemm_dispatch *dispatch, struct gemm_shape shape,
                           uint32_t max_rows, struct error *error)
{
    struct context *context = dispatch->context;
    if (!dispatch->uses_cublaslt || choices_find(dispatch, shape, max_rows))
        return true;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (!dispatch->cublaslt)
        status = cublasLtCreate(&dispatch->cublaslt);
    if (status != CUBLAS_STATUS_SUCCESS)
        return error_set(error, TROUPE_DEVICE,
                         "cuBLASLt did not start: %s. Use --kernels own, which does without it",
                         cublasLtGetStatusString(status));

    size_t buckets = bucket_index(max_rows) + 1;
    struct shape_choices *choices =
        arena_new(&context->arena, 1, sizeof *choices + buckets * sizeof(struct choice));
    if (!choices)
        return error_no_memory(error);
    *choices = (struct shape_choices){dispatch->shapes, shape, max_rows};
    dispatch->shapes = choices;
    return choices_make(dispatch, choices, error);
}

void gemm_dispatch_close(struct gemm_dispatch *dispatch)
{
    if (!dispatch->cublaslt)
        return;
    context_capture_lock(dispatch->context);
    cublasLtDestroy(dispatch->cublaslt); /* this synchronises the whole GPU */
    context_capture_unlock(dispatch->context);
}

/* NULL if cuBLASLt has none that gives the right bits. */
static const cublasLtMatmulAlgo_t *algorithm_find(const struct gemm_dispatch *dispatch,
                                                  struct gemm gemm)
{
    const struct shape_choices *choices = choices_find(dispatch, gemm.shape, gemm.rows);
    const struct choice *choice = choices ? &choices->buckets[bucket_index(gemm.rows)] : NULL;
    return choice && choice->uses_cublaslt ? &choice->algorithm : NULL;
}

bool gemm_dispatch_is_hopper(const struct gemm_dispatch *dispatch, struct gemm gemm)
{
    const struct stream *stream = &dispatch->context->stream;
    return stream->uses_tensor_cores && stream->is_hopper && gemm.rows > GEMM_NARROW_ROWS &&
           !algorithm_find(dispatch, gemm);
}

void gemm_dispatch_launch(const struct gemm_dispatch *dispatch, struct gemm gemm)
{
    const struct stream *stream = &dispatch->context->stream;
    const cublasLtMatmulAlgo_t *algorithm = algorithm_find(dispatch, gemm);
    if (algorithm && cublaslt_launch(dispatch->cublaslt, stream, gemm, algorithm))
        return;
    if (gemm.rows <= GEMM_NARROW_ROWS)
        gemm_narrow_launch(stream, gemm);
    else
        gemm_launch(stream, gemm);
}
