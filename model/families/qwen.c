/* Qwen2 and Qwen3. Qwen2 is a Llama with biases on q, k and v. Qwen3 has norms on q and k in their
 * place. In both, the layers from max_window_layers up may have a sliding window. */
#include "model/families/family.h"

static void qwen_build(struct builder *builder, struct attention_options attention)
{
    bool has_window = builder_flag(builder, "use_sliding_window", false);
    attention.window = has_window ? window_read(builder, 4096) : WINDOW_WHOLE;
    uint32_t whole_layers = builder_count(builder, "max_window_layers", 0, 28);

    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        attention.slides = layer >= whole_layers;
        block_decoder_layer(builder, layer, residual,
                            (struct layer_options){.attention = attention});
    }
    block_head(builder, residual, 1);
}

static void qwen2_build(struct builder *builder)
{
    qwen_build(builder, (struct attention_options){.has_qkv_bias = true});
}

static void qwen3_build(struct builder *builder)
{
    bool has_bias = builder_flag(builder, "attention_bias", false);
    qwen_build(builder, (struct attention_options){.has_qkv_bias = has_bias,
                                                   .has_output_bias = has_bias,
                                                   .has_head_norms = true});
}

const struct family qwen2_family = {
    .architecture = "Qwen2ForCausalLM",
    .model_type = "qwen2",
    .defaults = {.context = 32768, .kv_heads = 32, .rope_theta = 10000, .end_token = -1},
    .build = qwen2_build,
};

const struct family qwen3_family = {
    .architecture = "Qwen3ForCausalLM",
    .model_type = "qwen3",
    .defaults =
        {.context = 32768, .kv_heads = 32, .head_size = 128, .rope_theta = 10000, .end_token = -1},
    .build = qwen3_build,
};
