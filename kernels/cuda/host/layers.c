/* The layer operations: each is a few launches, sized by the step and never by what it holds. */
#include "kernels/cuda/host/gpu.h"

#include <math.h>

#include "runtime/integer.h"

bool layers_prepare(struct gpu *gpu, struct error *error)
{
    enum gemm_output joining = projection_joining(gpu);
    const struct widths *w = &gpu->widths;
    const struct device_limits *limits = &gpu->config.limits;
    const struct gemm_shape shapes[] = {
        {w->qkv, w->hidden, GEMM_STORE_DTYPE},
        {w->hidden, w->query, joining},
        {2 * w->mlp, w->hidden, GEMM_STORE_DTYPE},
        {w->hidden, w->mlp, joining},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (!gemm_dispatch_prepare(&gpu->gemm_dispatch, shapes[i], limits->step_tokens, error))
            return false;
    }
    struct gemm_shape head = {round_up(gpu->tokens.count, WIDTH_MULTIPLE), w->hidden,
                              GEMM_STORE_FLOAT};
    return gemm_dispatch_prepare(&gpu->gemm_dispatch, head, limits->max_samples, error);
}

static struct cache cache_of(const struct gpu *gpu, uint32_t layer)
{
    return (struct cache){
        .base = gpu->kv_pool.blocks + layer * gpu->kv_pool.layer_bytes,
        .kv_heads = gpu->config.shape.kv_heads,
        .head_size = gpu->config.shape.head_size,
        .block_shift = __builtin_ctz(gpu->config.limits.block_size),
        .is_fp8 = gpu->config.kv_is_fp8,
    };
}

void layers_embed(struct device *device, const struct weight *table)
{
    struct gpu *gpu = gpu_of(device);
    gpu->residual = gpu->activations.residual;
    gpu->rows = gpu->step.size.rows;
    struct embedding embedding = {
        .rows = gpu->step.rows,
        .last_tokens = gpu->sampler.last_tokens,
        .table = table->matrix.codes,
        .residual =
            gpu_is_in_group(gpu) ? group_all_reduce_input(&gpu->group, gpu->rows) : gpu->residual,
        .width = gpu->widths.hidden,
        .tokens = gpu->tokens,
    };
    embedding_launch(&gpu->context.stream, embedding, gpu->rows);
    if (gpu_is_in_group(gpu))
        group_all_reduce(&gpu->group, gpu->residual, gpu->rows, false);
    rope_table_launch(&gpu->context.stream, &gpu->step, gpu->rope_frequencies,
                      gpu->config.shape.head_size / 2, gpu->activations.rope_table);
}

void layers_rope_store(struct gpu *gpu, uint32_t layer, struct qkv_weights weights)
{
    struct rope rope = {
        .step = gpu->step,
        .cache = cache_of(gpu, layer),
        .qkv = gpu->activations.projected,
        .bias = weights.matrix->bias,
        .query_norm = weights.query_norm ? weights.query_norm->vector : NULL,
        .key_norm = weights.key_norm ? weights.key_norm->vector : NULL,
        .epsilon = gpu->config.shape.norm_epsilon,
        .rope_table = gpu->activations.rope_table,
        .queries = gpu->activations.queries,
        .heads = gpu->config.shape.heads,
        .qkv_width = gpu->widths.qkv,
        .query_width = gpu->widths.query,
    };
    rope_launch(&gpu->context.stream, rope);
    gpu->inner = rope.queries;
}

void layers_project_qkv(struct device *device, uint32_t layer, struct qkv_weights weights)
{
    struct gpu *gpu = gpu_of(device);
    projection_launch(gpu, (struct projection){weights.norm, NULL, weights.matrix, GEMM_STORE_DTYPE,
                                               gpu->activations.projected, gpu->rows});
    layers_rope_store(gpu, layer, weights);
}

/* After the last attention, only the rows that are sampled can change anything. */
static void rows_drop(struct gpu *gpu)
{
    const struct stream *stream = &gpu->context.stream;
    const struct activations *a = &gpu->activations;
    const struct plan_sample *samples = gpu->step.samples;
    struct gather residual = {samples, a->residual, a->kept, gpu->widths.hidden * sizeof(float)};
    struct gather inner = {samples, gpu->inner, a->queries,
                           gpu->widths.query * dtype_bytes(stream->dtype)};
    gpu->rows = gpu->step.size.samples;
    if (gpu->rows == 0)
        return;
    gather_launch(stream, residual, gpu->rows);
    gather_launch(stream, inner, gpu->rows);
    gpu->residual = residual.target;
    gpu->inner = inner.target;
}

struct attention layers_attention(const struct gpu *gpu, uint32_t layer, uint32_t window)
{
    const struct device_shape *shape = &gpu->config.shape;
    return (struct attention){
        .step = gpu->step,
        .cache = cache_of(gpu, layer),
        .queries = gpu->inner,
        .output = gpu->activations.attended,
        .partials = gpu->activations.partials,
        .next_tile = gpu->activations.next_tile,
        .heads = shape->heads,
        .width = gpu->widths.query,
        .scale = (float)(M_LOG2E * shape->score_gain / sqrt(shape->head_size)),
        .window = window,
    };
}

void layers_attend(struct device *device, uint32_t layer, uint32_t window)
{
    struct gpu *gpu = gpu_of(device);
    struct attention attention = layers_attention(gpu, layer, window);
    if (gpu->stager.wave_tiles) {
        attention_launch(&gpu->context.stream, attention);
        attention_fold_launch(&gpu->context.stream, attention);
        attention_wide_launch(&gpu->context.stream, attention);
    } else {
        attention_portable_launch(&gpu->context.stream, attention);
    }
    gpu->inner = attention.output;
    if (layer + 1 == gpu->config.shape.layers && gpu->step.size.samples < gpu->rows)
        rows_drop(gpu);
}

void layers_project_gated(struct device *device, const struct weight *norm,
                          const struct weight *gate_up)
{
    struct gpu *gpu = gpu_of(device);
    if (gpu->rows == 0)
        return;
    projection_launch(gpu, (struct projection){norm, NULL, gate_up, GEMM_STORE_DTYPE,
                                               gpu->activations.gated, gpu->rows});
    gpu->inner = gpu->activations.gated;
}

void layers_project_residual(struct device *device, const struct weight *matrix)
{
    struct gpu *gpu = gpu_of(device);
    uint32_t rows = gpu->rows;
    if (rows == 0)
        return;
    float *output =
        gpu_is_in_group(gpu) ? group_all_reduce_input(&gpu->group, rows) : gpu->residual;
    projection_launch(
        gpu, (struct projection){NULL, NULL, matrix, projection_joining(gpu), output, rows});
    if (gpu_is_in_group(gpu))
        group_all_reduce(&gpu->group, gpu->residual, rows, true);
}

/* The draw follows the forward pass, outside any graph: which kernels it needs varies by plan. */
void layers_project_logits(struct device *device, const struct weight *norm,
                           const struct weight *head)
{
    struct gpu *gpu = gpu_of(device);
    uint32_t rows = gpu->step.size.samples;
    if (rows == 0)
        return;
    float *logits = gpu->activations.logits;
    struct projection projection = {
        .norm = norm,
        .samples = gpu->residual == gpu->activations.kept ? NULL : gpu->step.samples,
        .weight = head,
        .kind = GEMM_STORE_FLOAT,
        .output = gpu_is_in_group(gpu) ? group_logit_part(&gpu->group, rows) : logits,
        .rows = rows,
    };
    projection_launch(gpu, projection);
    if (gpu_is_in_group(gpu))
        group_join_logits(&gpu->group, logits, rows);
}
