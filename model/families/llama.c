/* Llama 1 to 3, and the many models that share their architecture. */
#include "model/families/family.h"

static void llama_build(struct builder *builder)
{
    bool has_attention_bias = builder_flag(builder, "attention_bias", false);
    struct layer_options options = {
        .attention = {.has_qkv_bias = has_attention_bias,
                      .has_output_bias = has_attention_bias,
                      .window = window_refuse(builder)},
        .has_mlp_bias = builder_flag(builder, "mlp_bias", false),
    };
    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++)
        block_decoder_layer(builder, layer, residual, options);
    block_head(builder, residual, 1);
}

const struct family llama_family = {
    .architecture = "LlamaForCausalLM",
    .model_type = "llama",
    .defaults = {.context = 2048, .rope_theta = 10000, .end_token = 2},
    .build = llama_build,
};
