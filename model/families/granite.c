/* Dense Granite: a Llama with a scale on the embedding, on attention's scores, on what is added to
 * the residual stream, and on the logits. */
#include "model/families/family.h"

static void granite_build(struct builder *builder)
{
    bool has_attention_bias = builder_flag(builder, "attention_bias", false);
    struct layer_options options = {
        .attention = {.has_qkv_bias = has_attention_bias,
                      .has_output_bias = has_attention_bias,
                      .score_scale = builder_positive(builder, "attention_multiplier", 1),
                      .window = window_refuse(builder)},
        .has_mlp_bias = builder_flag(builder, "mlp_bias", false),
        .residual_scale = builder_positive(builder, "residual_multiplier", 1),
    };
    value_id residual =
        block_embedding(builder, builder_positive(builder, "embedding_multiplier", 1));
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++)
        block_decoder_layer(builder, layer, residual, options);
    block_head(builder, residual, 1 / builder_positive(builder, "logits_scaling", 1));
}

const struct family granite_family = {
    .architecture = "GraniteForCausalLM",
    .model_type = "granite",
    .defaults = {.context = 2048, .rope_theta = 10000, .end_token = 2},
    .build = granite_build,
};
