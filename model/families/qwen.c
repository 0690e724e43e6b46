/* Qwen2, Qwen3 and Qwen3-MoE. Qwen2 is a Llama with biases on q, k and v. Qwen3 has norms on q and
 * k in their place. In both, the layers from max_window_layers up may have a sliding window.
 * Qwen3-MoE has experts in some layers or all, and any window in every layer. */
#include "model/families/family.h"

static uint32_t qwen_window(struct builder *builder)
{
    bool has_window = builder_flag(builder, "use_sliding_window", false);
    return has_window ? window_read(builder, 4096) : WINDOW_WHOLE;
}

static void qwen_build(struct builder *builder, struct attention_options attention)
{
    attention.window = qwen_window(builder);
    uint32_t whole_layers = builder_count(builder, "max_window_layers", 0, 28);

    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        attention.slides = layer >= whole_layers;
        block_decoder_layer(builder, layer, residual,
                            (struct layer_options){.attention = attention});
    }
    block_head(builder, residual, 1, 0);
}

static void qwen2_build(struct builder *builder)
{
    qwen_build(builder, (struct attention_options){.has_qkv_bias = true});
}

static struct attention_options qwen3_attention(struct builder *builder)
{
    bool has_bias = builder_flag(builder, "attention_bias", false);
    return (struct attention_options){
        .has_qkv_bias = has_bias, .has_output_bias = has_bias, .has_head_norms = true};
}

static void qwen3_build(struct builder *builder)
{
    qwen_build(builder, qwen3_attention(builder));
}

static void qwen3_moe_build(struct builder *builder)
{
    struct layer_options options = {.attention = qwen3_attention(builder)};
    options.attention.window = window_in_every_layer(builder, qwen_window(builder));
    options.attention.slides = true;
    struct expert_options experts = {
        .names = usual_expert_names,
        .routing = routing_read(builder, "num_experts", 128, "num_experts_per_tok", 8),
        .width = builder_count_up_to(builder, "moe_intermediate_size", 1, MODEL_MAX_MLP, 768),
    };
    experts.routing.normalizes = builder_flag(builder, "norm_topk_prob", false);
    uint32_t step = builder_count(builder, "decoder_sparse_step", 1, 1);

    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        bool is_dense =
            builder_lists_layer(builder, "mlp_only_layers", layer) || (layer + 1) % step;
        options.experts = is_dense ? NULL : &experts;
        block_decoder_layer(builder, layer, residual, options);
    }
    block_head(builder, residual, 1, 0);
}

const struct family qwen2_family = {
    .architecture = "Qwen2ForCausalLM",
    .model_type = "qwen2",
    .defaults = {.shape = {.kv_heads = 32}, .context = 32768, .end_token = -1},
    .rope = {.theta = 10000},
    .build = qwen2_build,
};

const struct family qwen3_family = {
    .architecture = "Qwen3ForCausalLM",
    .model_type = "qwen3",
    .defaults = {.shape = {.kv_heads = 32, .head_size = 128}, .context = 32768, .end_token = -1},
    .rope = {.theta = 10000},
    .build = qwen3_build,
};

const struct family qwen3_moe_family = {
    .architecture = "Qwen3MoeForCausalLM",
    .model_type = "qwen3_moe",
    .defaults = {.shape = {.kv_heads = 4}, .context = 32768, .end_token = -1},
    .rope = {.theta = 10000},
    .build = qwen3_moe_build,
};
