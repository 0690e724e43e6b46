/* Mistral: a Llama with no biases, whose layers may all have a sliding window. */
#include "model/families/family.h"

static void mistral_build(struct builder *builder)
{
    struct layer_options options = {
        .attention = {.window = window_read(builder, 4096), .slides = true},
    };
    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++)
        block_decoder_layer(builder, layer, residual, options);
    block_head(builder, residual, 1);
}

const struct family mistral_family = {
    .architecture = "MistralForCausalLM",
    .model_type = "mistral",
    .defaults = {.context = 131072, .kv_heads = 8, .rope_theta = 10000, .end_token = 2},
    .build = mistral_build,
};
