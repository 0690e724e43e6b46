/* Chooses attention's kernels, and gives them their arguments. */
#include "kernels/cuda/forward/attention.h"

#include <math.h>

#include "kernels/cuda/forward/values.h"

/* The queries in a wide tile, or 0 if no kernel takes such tiles. */
static uint32_t wide_queries(const struct gpu *gpu, uint32_t head_size)
{
    if (head_is_large(head_size))
        return LARGE_HEAD_WIDE_TILE_ELEMENTS / head_size;
    bool has_kernel = gpu->context.stream.is_hopper && !gpu->config.kv_is_fp8 &&
                      (head_size == 64 || head_size == 128);
    return has_kernel ? WIDE_TILE_QUERIES : 0;
}

void forward_attention_prepare(struct gpu *gpu)
{
    const struct stream *stream = &gpu->context.stream;
    struct step_builder *builder = &gpu->step_builder;
    step_builder_init(builder, &gpu->config,
                      stream->uses_tensor_cores ? stream->multiprocessors : 0);
    for (uint32_t kind = 0; kind < builder->kind_count; kind++)
        builder->kinds[kind].wide_queries = wide_queries(gpu, builder->kinds[kind].heads.size);
}

void forward_rope_table(const struct gpu *gpu, const struct op *op)
{
    const float *frequencies = gpu->regions[REGION_FREQUENCIES];
    struct rope_table table = {
        .rows = gpu->step.rows,
        .frequencies = frequencies + op->first_frequency,
        .output = gpu->values[op->out],
        .frequency_count = op->width / 2,
        .scale = op->scale,
    };
    rope_table_launch(&gpu->context.stream, table, gpu->step.size.rows);
}

static struct cache cache_of(const struct gpu *gpu, const struct kv_layer *layer)
{
    const uint32_t *tables = gpu->step.blocks;
    if (layer->cache > 0) {
        struct later_tables later = step_builder_later_tables(&gpu->step_builder);
        const char *on_gpu = gpu->regions[REGION_STEP];
        tables = (const uint32_t *)(on_gpu + later.offset + (layer->cache - 1) * later.stride);
    }
    const struct kv_pool *pool = &gpu->kv_pool;
    struct block_place place = block_layout_find(&pool->layout, layer->cache, layer->block_layer);
    return (struct cache){
        .base = pool->blocks + place.plane * pool->plane_bytes +
                place.offset * gpu->config.limits.block_size,
        .tables = tables,
        .block_stride = pool->block_bytes,
        .kv_heads = layer->heads.kv,
        .head_size = layer->heads.size,
        .block_shift = __builtin_ctz(gpu->config.limits.block_size),
        .is_fp8 = gpu->config.kv_is_fp8,
    };
}

struct rope forward_rope(const struct gpu *gpu, const struct instruction *instruction)
{
    const struct op *op = instruction->epilogue;
    const struct kv_layer *layer = &gpu->compiled.program.kv_layers[op->kv_layer];
    return (struct rope){
        .rows = gpu->step.rows,
        .row_count = gpu->step.size.rows,
        .cache = cache_of(gpu, layer),
        .qkv = gpu->values[op->in[0]],
        .bias = gpu->weights[instruction->op->weights[0]].bias,
        .query_norm = vector_of(gpu, op->weights[0]),
        .key_norm = vector_of(gpu, op->weights[1]),
        .epsilon = op->epsilon,
        .variant = op->rope,
        .rope_table = gpu->values[op->in[1]],
        .frequency_count = value_of(gpu, op->in[1])->width / 2,
        .queries = gpu->values[op->out],
        .heads = layer->heads.query,
        .qkv_width = row_width(gpu, op->in[0]),
        .query_width = row_width(gpu, op->out),
    };
}

struct attention forward_attention(const struct gpu *gpu, const struct op *op)
{
    const struct kv_layer *layer = &gpu->compiled.program.kv_layers[op->kv_layer];
    double root = sqrt(layer->heads.size);
    bool is_capped = op->soft_cap != 0;
    return (struct attention){
        .rows = gpu->step.rows,
        .row_count = gpu->step.size.rows,
        .work = gpu->step.attention[step_builder_kind(&gpu->step_builder, layer)],
        .cache = cache_of(gpu, layer),
        .queries = gpu->values[op->in[0]],
        .output = gpu->values[op->out],
        .partials = gpu->regions[REGION_PARTIALS],
        .next_tile = gpu->regions[REGION_NEXT_TILE],
        .heads = layer->heads.query,
        .width = row_width(gpu, op->out),
        .sinks = vector_of(gpu, op->weights[0]),
        .cap_scale = is_capped ? (float)(op->scale / root / op->soft_cap) : 0,
        .scale = (float)(is_capped ? M_LOG2E * op->soft_cap : M_LOG2E * op->scale / root),
        .window = layer->window,
    };
}

void forward_attend(const struct gpu *gpu, struct attention attention)
{
    const struct stream *stream = &gpu->context.stream;
    if (!attention.work.tile_range) {
        attention_portable_launch(stream, attention);
    } else if (head_is_large(attention.cache.head_size)) {
        attention_large_launch(stream, attention);
        attention_merge_launch(stream, attention);
    } else {
        attention_launch(stream, attention);
        attention_merge_launch(stream, attention);
        attention_wide_launch(stream, attention);
    }
}
