/* Gemma 4: Gemma 3's layers with plain norms and a scale on each layer's output. The layers with
 * full attention have wider heads, and may use their keys as values. Experts may run beside the
 * MLP. */
#include <math.h>
#include <string.h>

#include "model/builder/layer_heads.h"
#include "model/config/setting.h"
#include "model/families/family.h"

static void variants_refuse(struct builder *builder)
{
    if (builder_count(builder, "hidden_size_per_layer_input", 0, 256) > 0)
        BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                     "hidden_size_per_layer_input asks for an embedding in each layer, as in Gemma "
                     "4's E models, which is not supported. Use a model in which it is 0");
    builder_refuse(builder, "num_kv_shared_layers", "layers that read an earlier layer's KV cache");
    builder_refuse(builder, "rope_scaling", "one RoPE in both types of layer");
    const char *later =
        json_string_value(setting_find(builder->file, "use_bidirectional_attention"));
    if (!later || strcmp(later, "vision") != 0)
        builder_refuse(builder, "use_bidirectional_attention", "attention to later tokens");
    if (layer_slides(builder, builder->config->shape.layers - 1, false))
        BUILDER_FAIL(builder, TROUPE_CORRUPT, "layer_types must end with full_attention");
}

static bool slides(struct builder *builder, uint32_t layer)
{
    bool is_last = layer + 1 == builder->config->shape.layers;
    return layer_slides(builder, layer, (layer + 1) % 6 != 0 && !is_last);
}

/* The attention of one type of layer. Its RoPE goes in `rope`. */
static struct attention_options attention_read(struct builder *builder, bool is_sliding,
                                               struct rope_config *rope)
{
    const struct model_shape *shape = &builder->config->shape;
    bool values_are_keys = !is_sliding && builder_flag(builder, "attention_k_eq_v", false);
    struct heads heads = {shape->heads, shape->kv_heads, shape->head_size};
    struct rope_rules rules = {.theta = 1e4};
    if (!is_sliding) {
        heads.size = builder_count_up_to(builder, "global_head_dim", 2, MODEL_MAX_HEAD_SIZE, 512);
        rules.theta = 1e6;
        rules.parameters = "{\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25}";
    }
    if (values_are_keys)
        heads.kv = builder_count(builder, "num_global_key_value_heads", 1, heads.kv);
    heads = layer_heads_read(builder, slides, is_sliding, heads);
    *rope = builder_rope(builder, is_sliding ? "sliding_attention" : "full_attention", heads.size,
                         rules);
    bool has_bias = builder_flag(builder, "attention_bias", false);
    return (struct attention_options){
        .has_qkv_bias = has_bias,
        .has_output_bias = has_bias,
        .has_head_norms = true,
        .values_are_keys = values_are_keys,
        .normalizes_values = true,
        .rope = rope,
        .heads = heads,
        .score_scale = 1,
        .window = window_read(builder, 512),
        .slides = is_sliding,
    };
}

static struct expert_options experts_read(struct builder *builder)
{
    return (struct expert_options){
        .names = {"router.proj", "experts", "gate_proj", "up_proj", "down_proj",
                  "experts.gate_up_proj", "experts.down_proj"},
        .routing = routing_read(builder, "num_experts", 0, "top_k_experts", 0),
        .width = builder_count_up_to(builder, "moe_intermediate_size", 1, MODEL_MAX_MLP, 0),
        .expert_scales = "router.per_expert_scale",
    };
}

static value_id dense_mlp(const struct builder *builder, value_id residual)
{
    value_id normed = block_norm(builder, residual, "pre_feedforward_layernorm", VALUE_ACTIVATION);
    return block_mlp(builder, normed, (struct mlp_options){0});
}

/* The order keeps norms and additions next to each other, where a GPU runs them in one launch. */
static value_id mlp_and_experts(struct builder *builder, value_id residual,
                                const struct expert_options *experts)
{
    const struct model_config *config = builder->config;
    value_id normed =
        block_norm(builder, residual, "pre_feedforward_layernorm_2", VALUE_ACTIVATION);
    value_id dense = dense_mlp(builder, residual);
    float root = sqrtf((float)config->shape.hidden);
    weight_id scale = declare_parameter(builder, "router.scale", config->shape.hidden,
                                        (struct distribution){root, root * RANDOM_FACTOR.spread});
    value_id router_input = program_norm(builder->program, residual, scale, config->norm_epsilon,
                                         1 / root, VALUE_ACTIVATION);
    value_id routed = block_experts(builder, router_input, normed, experts);
    value_id sum = block_norm(builder, dense, "post_feedforward_layernorm_1", VALUE_FLOAT32);
    block_add_normed(builder, sum, routed, "post_feedforward_layernorm_2");
    return sum;
}

static void gemma4_build(struct builder *builder)
{
    const struct model_shape *shape = &builder->config->shape;
    variants_refuse(builder);
    struct rope_config ropes[2];
    struct attention_options full = attention_read(builder, false, &ropes[0]);
    struct attention_options sliding = attention_read(builder, true, &ropes[1]);
    bool has_experts = builder_flag(builder, "enable_moe_block", false);
    struct expert_options experts =
        has_experts ? experts_read(builder) : (struct expert_options){0};

    value_id residual = block_embedding(builder, sqrtf((float)shape->hidden));
    for (uint32_t layer = 0; layer < shape->layers; layer++) {
        builder->layer = layer;
        value_id result =
            block_attention(builder, residual, slides(builder, layer) ? sliding : full);
        block_add_normed(builder, residual, result, "post_attention_layernorm");
        result = has_experts ? mlp_and_experts(builder, residual, &experts)
                             : dense_mlp(builder, residual);
        block_add_normed(builder, residual, result, "post_feedforward_layernorm");
        program_scale(builder->program, residual,
                      declare_parameter(builder, "layer_scalar", 1, RANDOM_FACTOR));
    }
    block_head(builder, residual, 1, builder_soft_cap(builder, "final_logit_softcapping", 0));
}

const struct family gemma4_family = {
    .architecture = "Gemma4ForCausalLM",
    .model_type = "gemma4_text",
    .defaults = {.shape = {.layers = 30,
                           .hidden = 2304,
                           .heads = 8,
                           .kv_heads = 4,
                           .head_size = 256,
                           .mlp = 9216,
                           .vocabulary = 262144},
                 .context = 131072,
                 .end_token = 1,
                 .tied_head = true},
    .activation = ACTIVATION_GELU_TANH,
    .has_rope_by_layer_type = true,
    .reads_per_layer_config = true,
    .build = gemma4_build,
};
