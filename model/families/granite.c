/* Granite: a Llama with a scale on the embedding, on attention's scores, on what is added to the
 * residual stream, and on the logits. Granite MoE has experts in place of its MLP. */
#include "model/families/family.h"

/* `options` has only the MLP or the experts. */
static void scaled_model_build(struct builder *builder, struct layer_options options)
{
    bool has_bias = builder_flag(builder, "attention_bias", false);
    options.attention = (struct attention_options){
        .has_qkv_bias = has_bias,
        .has_output_bias = has_bias,
        .score_scale = builder_positive(builder, "attention_multiplier", 1),
        .window = window_refuse(builder),
    };
    options.residual_scale = builder_positive(builder, "residual_multiplier", 1);
    value_id residual =
        block_embedding(builder, builder_positive(builder, "embedding_multiplier", 1));
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++)
        block_decoder_layer(builder, layer, residual, options);
    block_head(builder, residual, 1 / builder_positive(builder, "logits_scaling", 1), 0);
}

static void granite_build(struct builder *builder)
{
    struct mlp_options mlp = {.has_bias = builder_flag(builder, "mlp_bias", false)};
    scaled_model_build(builder, (struct layer_options){.mlp = mlp});
}

static void granite_moe_build(struct builder *builder)
{
    struct expert_options experts = {
        .names = {"block_sparse_moe.router.layer", "block_sparse_moe.experts", "gate_proj",
                  "up_proj", "down_proj", "block_sparse_moe.input_linear",
                  "block_sparse_moe.output_linear"},
        .routing = routing_read(builder, "num_local_experts", 8, "num_experts_per_tok", 2),
        .width = builder->config->shape.mlp,
    };
    scaled_model_build(builder, (struct layer_options){.experts = &experts});
}

const struct family granite_family = {
    .architecture = "GraniteForCausalLM",
    .model_type = "granite",
    .defaults = {.context = 2048, .end_token = 2},
    .rope = {.theta = 10000},
    .build = granite_build,
};

const struct family granite_moe_family = {
    .architecture = "GraniteMoeForCausalLM",
    .model_type = "granitemoe",
    .defaults = {.context = 2048, .end_token = 2},
    .rope = {.theta = 10000},
    .renamings = {{"router.layer", "router"},
                  {"input_linear", "experts.gate_up_proj"},
                  {"output_linear", "experts.down_proj"}},
    .build = granite_moe_build,
};
