/* Chooses attention's kernels, and gives them their arguments. */
#include "kernels/cuda/host/forward_attention.h"

#include <math.h>

#include "kernels/cuda/host/values.h"

void forward_attention_prepare(struct gpu *gpu)
{
    const struct device_config *config = &gpu->config;
    const struct stream *stream = &gpu->context.stream;
    uint32_t head_size = program_heads(config->program).size;
    bool takes_tiles = stream->uses_tensor_cores && (head_size == 64 || head_size == 128);
    step_builder_init(&gpu->step_builder, config,
                      takes_tiles ? ATTENTION_BLOCKS_PER_SM * stream->multiprocessors : 0);
    gpu->step_builder.attention.uses_wide_tiles =
        takes_tiles && stream->is_hopper && !config->kv_is_fp8;
}

void forward_rope_table(const struct gpu *gpu, const struct op *op)
{
    const float *frequencies = gpu->regions[REGION_FREQUENCIES];
    rope_table_launch(&gpu->context.stream, &gpu->step, frequencies + op->first_frequency,
                      op->width / 2, gpu->values[op->out]);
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
        .base = pool->blocks + place.plane * pool->layer_bytes +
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
        .step = gpu->step,
        .cache = cache_of(gpu, layer),
        .qkv = gpu->values[op->in[0]],
        .bias = gpu->weights[instruction->op->weights[0]].bias,
        .query_norm = vector_of(gpu, op->weights[0]),
        .key_norm = vector_of(gpu, op->weights[1]),
        .epsilon = op->epsilon,
        .rope_table = gpu->values[op->in[1]],
        .queries = gpu->values[op->out],
        .heads = layer->heads.query,
        .qkv_width = row_width(gpu, op->in[0]),
        .query_width = row_width(gpu, op->out),
    };
}

struct attention forward_attention(const struct gpu *gpu, const struct op *op)
{
    const struct kv_layer *layer = &gpu->compiled.program.kv_layers[op->kv_layer];
    return (struct attention){
        .step = gpu->step,
        .cache = cache_of(gpu, layer),
        .queries = gpu->values[op->in[0]],
        .output = gpu->values[op->out],
        .partials = gpu->regions[REGION_PARTIALS],
        .next_tile = gpu->regions[REGION_NEXT_TILE],
        .heads = layer->heads.query,
        .width = row_width(gpu, op->out),
        .scale = (float)(M_LOG2E * op->scale / sqrt(layer->heads.size)),
        .window = layer->window,
    };
}

void forward_attend(const struct gpu *gpu, struct attention attention)
{
    const struct stream *stream = &gpu->context.stream;
    if (gpu->step_builder.attention.wave_tiles) {
        attention_launch(stream, attention);
        attention_merge_launch(stream, attention);
        attention_wide_launch(stream, attention);
    } else {
        attention_portable_launch(stream, attention);
    }
}
