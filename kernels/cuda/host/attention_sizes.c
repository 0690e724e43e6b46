/* Derives each size from the heads of the program's KV layers. */
#include "kernels/cuda/host/attention_sizes.h"

#include "runtime/integer.h"

struct block_layout kv_layout(const struct device_config *config, enum dtype dtype)
{
    return block_layout_of(config->program, BLOCK_UNIT_LAYER,
                           config->kv_is_fp8 ? 1 : dtype_bytes(dtype));
}

uint64_t kv_token_bytes(const struct device_config *config, enum dtype dtype)
{
    struct block_layout layout = kv_layout(config, dtype);
    return block_layout_bytes(&layout) * config->program->caches.count;
}

uint64_t partials_bytes(const struct program *program, const struct step_builder *builder)
{
    uint64_t floats = 0;
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        const struct kv_layer *layer = &program->kv_layers[i];
        uint64_t partials = builder->kinds[step_builder_kind(builder, layer)].max_partials;
        floats = MAX(floats, partials * layer->heads.query * (layer->heads.size + PARTIAL_EXTRAS));
    }
    return floats * sizeof(float);
}
