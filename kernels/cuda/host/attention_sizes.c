/* Derives each size from the heads of the program's KV layers. */
#include "kernels/cuda/host/attention_sizes.h"

uint64_t kv_layer_bytes(const struct device_config *config, enum dtype dtype)
{
    struct heads heads = program_heads(config->program);
    uint64_t head_bytes =
        config->kv_is_fp8 ? heads.size + sizeof(float) : heads.size * dtype_bytes(dtype);
    return 2 * head_bytes * heads.kv;
}

uint64_t kv_token_bytes(const struct device_config *config, enum dtype dtype)
{
    const struct program *program = config->program;
    return kv_layer_bytes(config, dtype) * program->block_layers * program->caches.count;
}

uint64_t partials_bytes(const struct program *program, const struct step_builder *builder)
{
    struct heads heads = program_heads(program);
    return builder->attention.max_partials * sizeof(float) * heads.query *
           (heads.size + PARTIAL_EXTRAS);
}
