/* GLM-4.5: RoPE on part of each head, and after the first dense layers, a shared expert beside
 * experts that a sigmoid picks within the best groups. */
#include "model/families/family.h"

static struct expert_options experts_read(struct builder *builder)
{
    uint32_t width = builder_count_up_to(builder, "moe_intermediate_size", 1, MODEL_MAX_MLP, 1408);
    uint32_t shared = builder_count_up_to(builder, "n_shared_experts", 0, MODEL_MAX_MLP / width, 1);
    struct expert_options experts = {
        .names = usual_expert_names,
        .routing = routing_read(builder, "n_routed_experts", 128, "num_experts_per_tok", 8),
        .width = width,
        .shared_width = shared * width,
        .scale = builder_positive(builder, "routed_scaling_factor", 1),
        .choice_bias = "mlp.gate.e_score_correction_bias",
    };
    experts.routing.scoring = SCORING_SIGMOID;
    experts.routing.normalizes = builder_flag(builder, "norm_topk_prob", true);
    routing_read_groups(builder, &experts.routing);
    return experts;
}

static void glm4_moe_build(struct builder *builder)
{
    struct layer_options options = {
        .attention = {.has_qkv_bias = builder_flag(builder, "attention_bias", false),
                      .has_head_norms = builder_flag(builder, "use_qk_norm", false),
                      .window = window_refuse(builder)},
    };
    struct expert_options experts = experts_read(builder);
    uint32_t dense_layers = builder_count(builder, "first_k_dense_replace", 0, 1);

    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        options.experts = layer < dense_layers ? NULL : &experts;
        block_decoder_layer(builder, layer, residual, options);
    }
    block_head(builder, residual, 1, 0);
}

const struct family glm4_moe_family = {
    .architecture = "Glm4MoeForCausalLM",
    .model_type = "glm4_moe",
    .defaults = {.shape = {.kv_heads = 8},
                 .context = 131072,
                 .norm_epsilon = 1e-5,
                 .end_token = -1},
    .rope = {.theta = 10000, .rotary_fraction = 0.5},
    .build = glm4_moe_build,
};
