/* Derives each size from the heads of the program's KV layers. */
#include "kernels/cuda/host/attention_sizes.h"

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
    struct heads heads = program_heads(program);
    return builder->attention.max_partials * sizeof(float) * heads.query *
           (heads.size + PARTIAL_EXTRAS);
}
