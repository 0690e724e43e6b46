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
    struct gemm_shape shape;
    uint32_t max_rows;
    struct choice buckets[];
};

/* Overlap lets our kernel fetch weights early, which cuBLASLt cannot make up for. */
bool gemm_dispatch_is_narrow(const struct gemm_dispatch *gemm_dispatch, uint32_t rows)
{
    const struct stream *stream = &gemm_dispatch->context->stream;
    return stream->uses_tensor_cores && stream->overlaps && rows <= GEMM_NARROW_ROWS;
}

static bool choices_make(struct gemm_dispatch *gemm_dispatch, struct shape_choices *choices,
                         struct error *error)
{
    struct gemm_shape shape = choices->shape;
    struct gemm_autotune gemm_autotune = {
        .context = gemm_dispatch->context,
        .library = gemm_dispatch->library,
        .gemm.shape = shape,
        .is_timed = !gemm_dispatch->takes_first_match &&
                    (uint64_t)shape.outputs * shape.inputs >= LEAST_TIMED_WEIGHTS,
    };
    if (!gemm_autotune_open(&gemm_autotune, choices->max_rows, error))
        return false;
    for (uint32_t most_rows = 0; most_rows < choices->max_rows;) {
        uint32_t least_rows = most_rows + 1;
        most_rows = MIN(bucket_end(least_rows), choices->max_rows);
        if (gemm_dispatch_is_narrow(gemm_dispatch, most_rows))
            continue;
        struct choice *choice = &choices->buckets[bucket_index(most_rows)];
        choice->uses_library =
            gemm_autotune_choose(&gemm_autotune, least_rows, most_rows, &choice->algorithm);
        if (!choice->uses_library)
            log_write(gemm_dispatch->log, TROUPE_LOG_DEBUG,
                      "cuBLASLt sums a %u x %u product of %u to %u rows in another order, so "
                      "Troupe's own kernel runs it",
                      shape.outputs, shape.inputs, least_rows, most_rows);
    }
    return gemm_autotune_close(&gemm_autotune, error);
}

static const struct shape_choices *choices_find(const struct gemm_dispatch *gemm_dispatch,
                                                struct gemm_shape shape, uint32_t rows)
{
    for (const struct shape_choices *at = gemm_dispatch->shapes; at; at = at->next) {
        if (at->shape.outputs == shape.outputs && at->shape.inputs == shape.inputs &&
            at->shape.output == shape.output && at->max_rows >= rows)
            return at;
    }
    return NULL;
}

bool gemm_dispatch_prepare(struct gemm_dispatch *gemm_dispatch, struct gemm_shape shape,
                           uint32_t max_rows, struct error *error)
{
    struct context *context = gemm_dispatch->context;
    if (!gemm_dispatch->uses_library || choices_find(gemm_dispatch, shape, max_rows))
        return true;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (!gemm_dispatch->library)
        status = cublasLtCreate(&gemm_dispatch->library);
    if (status != CUBLAS_STATUS_SUCCESS)
        return error_set(error, TROUPE_DEVICE,
                         "cuBLASLt did not start: %s. Use --kernels own, which does without it",
                         cublasLtGetStatusString(status));

    size_t buckets = bucket_index(max_rows) + 1;
    struct shape_choices *choices =
        arena_new(&context->arena, 1, sizeof *choices + buckets * sizeof(struct choice));
    if (!choices)
        return error_no_memory(error);
    *choices = (struct shape_choices){gemm_dispatch->shapes, shape, max_rows};
    gemm_dispatch->shapes = choices;
    return choices_make(gemm_dispatch, choices, error);
}

void gemm_dispatch_close(struct gemm_dispatch *gemm_dispatch)
{
    if (gemm_dispatch->library)
        cublasLtDestroy(gemm_dispatch->library);
}

void gemm_dispatch_launch(const struct gemm_dispatch *gemm_dispatch, struct gemm gemm)
{
    const struct stream *stream = &gemm_dispatch->context->stream;
    const struct shape_choices *choices = choices_find(gemm_dispatch, gemm.shape, gemm.rows);
    const struct choice *choice = choices ? &choices->buckets[bucket_index(gemm.rows)] : NULL;
    if (choice && choice->uses_library &&
        library_launch(gemm_dispatch->library, stream, gemm, &choice->algorithm))
        return;
    if (gemm.rows <= GEMM_NARROW_ROWS)
        gemm_narrow_launch(stream, gemm);
    else
        gemm_launch(stream, gemm);
}
