/* Gemma 2 and 3. Attention and the MLP each have a norm after them as well as before, and a norm's
 * weights are stored less one. Gemma 2 caps its scores and its logits. Gemma 3 has norms on q and
 * k, and another RoPE in the layers that slide. */
#include <math.h>

#include "model/families/family.h"

static struct attention_options attention_read(struct builder *builder)
{
    builder_refuse(builder, "use_bidirectional_attention", "attention to later tokens");
    bool has_bias = builder_flag(builder, "attention_bias", false);
    return (struct attention_options){
        .has_qkv_bias = has_bias,
        .has_output_bias = has_bias,
        .score_scale = 1 / sqrtf(builder_positive(builder, "query_pre_attn_scalar", 256)),
        .window = window_read(builder, 4096),
    };
}

static void layer_build(struct builder *builder, uint32_t layer, value_id residual,
                        struct attention_options attention)
{
    builder->layer = layer;
    block_add_normed(builder, residual, block_attention(builder, residual, attention),
                     "post_attention_layernorm");
    value_id normed = block_norm(builder, residual, "pre_feedforward_layernorm", VALUE_ACTIVATION);
    block_add_normed(builder, residual, block_mlp(builder, normed, (struct mlp_options){0}),
                     "post_feedforward_layernorm");
}

static void gemma2_build(struct builder *builder)
{
    const struct model_shape *shape = &builder->config->shape;
    struct attention_options attention = attention_read(builder);
    attention.soft_cap = builder_soft_cap(builder, "attn_logit_softcapping", 50);

    value_id residual = block_embedding(builder, sqrtf((float)shape->hidden));
    for (uint32_t layer = 0; layer < shape->layers; layer++) {
        attention.slides = layer % 2 == 0;
        layer_build(builder, layer, residual, attention);
    }
    block_head(builder, residual, 1, builder_soft_cap(builder, "final_logit_softcapping", 30));
}

static void gemma3_build(struct builder *builder)
{
    const struct model_config *config = builder->config;
    const struct model_shape *shape = &config->shape;
    builder_refuse(builder, "attn_logit_softcapping", "a cap that transformers ignores in Gemma 3");
    if (config->architecture != gemma3_family.architecture)
        builder_refuse(builder, "final_logit_softcapping",
                       "a cap that transformers ignores in a multimodal Gemma 3");
    struct attention_options attention = attention_read(builder);
    attention.has_head_norms = true;
    struct rope_config full_rope = builder_rope(builder, "full_attention", shape->head_size,
                                                (struct rope_rules){.theta = 1e6});
    struct rope_config sliding_rope =
        builder_rope(builder, "sliding_attention", shape->head_size,
                     (struct rope_rules){.theta = 1e4, .theta_name = "rope_local_base_freq"});
    uint32_t pattern = builder_count(builder, "sliding_window_pattern", 1, 6);

    value_id residual = block_embedding(builder, sqrtf((float)shape->hidden));
    for (uint32_t layer = 0; layer < shape->layers; layer++) {
        attention.slides = layer_slides(builder, layer, (layer + 1) % pattern != 0);
        attention.rope = attention.slides ? &sliding_rope : &full_rope;
        layer_build(builder, layer, residual, attention);
    }
    block_head(builder, residual, 1, builder_soft_cap(builder, "final_logit_softcapping", 0));
}

const struct family gemma2_family = {
    .architecture = "Gemma2ForCausalLM",
    .model_type = "gemma2",
    .defaults = {.shape = {.kv_heads = 4, .head_size = 256},
                 .context = 8192,
                 .end_token = 1,
                 .tied_head = true},
    .rope = {.theta = 10000},
    .activation = ACTIVATION_GELU_TANH,
    .stores_norms_less_one = true,
    .build = gemma2_build,
};

const struct family gemma3_family = {
    .architecture = "Gemma3ForCausalLM",
    .model_type = "gemma3_text",
    .defaults = {.shape = {.layers = 26,
                           .hidden = 2304,
                           .heads = 8,
                           .kv_heads = 4,
                           .head_size = 256,
                           .mlp = 9216,
                           .vocabulary = 262208},
                 .context = 131072,
                 .end_token = 1,
                 .tied_head = true},
    .activation = ACTIVATION_GELU_TANH,
    .stores_norms_less_one = true,
    .has_rope_by_layer_type = true,
    .build = gemma3_build,
};
