/* SmolLM3: a Llama in which some layers have no RoPE. Those layers may have a sliding window. */
#include "model/families/family.h"

static void smollm3_build(struct builder *builder)
{
    bool has_attention_bias = builder_flag(builder, "attention_bias", false);
    bool has_window = builder_flag(builder, "use_sliding_window", false);
    uint32_t interval = builder_count(builder, "no_rope_layer_interval", 1, 4);
    struct layer_options options = {
        .attention = {.has_qkv_bias = has_attention_bias,
                      .has_output_bias = has_attention_bias,
                      .window = has_window ? window_read(builder, WINDOW_WHOLE) : WINDOW_WHOLE},
        .mlp = {.has_bias = builder_flag(builder, "mlp_bias", false)},
    };
    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        /* Despite its name, no_rope_layers has a 1 for each layer that does have RoPE. */
        bool has_rope =
            builder_layer_flag(builder, "no_rope_layers", layer, (layer + 1) % interval != 0);
        options.attention.skips_rope = options.attention.slides = !has_rope;
        block_decoder_layer(builder, layer, residual, options);
    }
    block_head(builder, residual, 1, 0);
}

const struct family smollm3_family = {
    .architecture = "SmolLM3ForCausalLM",
    .model_type = "smollm3",
    .defaults = {.shape = {.kv_heads = 4},
                 .context = 32768,
                 .end_token = 128001,
                 .tied_head = true},
    .rope = {.theta = 2e6},
    .build = smollm3_build,
};
