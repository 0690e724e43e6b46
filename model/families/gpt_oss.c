/* gpt-oss: attention with sinks, a sliding window in every other layer, and experts with biases and
 * a clamped activation. */
#include "model/families/family.h"

static void gpt_oss_build(struct builder *builder)
{
    float limit = builder_positive(builder, "swiglu_limit", CLAMPED_SILU_LIMIT);
    if (limit != CLAMPED_SILU_LIMIT)
        BUILDER_FAIL(builder, TROUPE_UNSUPPORTED,
                     "a swiglu_limit of %g is not supported. Use a model whose limit is %g", limit,
                     CLAMPED_SILU_LIMIT);
    struct expert_options experts = {
        .names = usual_expert_names,
        .routing = routing_read(builder, "num_local_experts", 128, "num_experts_per_tok", 4),
        .width = builder->config->shape.mlp,
        .has_bias = true,
        .is_interleaved = true,
    };
    experts.names.router = "mlp.router";
    bool has_bias = builder_flag(builder, "attention_bias", true);
    struct layer_options options = {
        .attention = {.has_qkv_bias = has_bias,
                      .has_output_bias = has_bias,
                      .has_sinks = true,
                      .window = window_read(builder, 128)},
        .experts = &experts,
    };

    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++) {
        options.attention.slides = layer % 2 == 0;
        block_decoder_layer(builder, layer, residual, options);
    }
    block_head(builder, residual, 1, 0);
}

const struct family gpt_oss_family = {
    .architecture = "GptOssForCausalLM",
    .model_type = "gpt_oss",
    .defaults = {.shape = {.kv_heads = 8, .head_size = 64},
                 .context = 131072,
                 .norm_epsilon = 1e-5,
                 .end_token = -1,
                 .dtype = DTYPE_BFLOAT16},
    .rope = {.theta = 150000,
             .parameters = "{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
                           "\"original_max_position_embeddings\": 4096}"},
    .activation = ACTIVATION_CLAMPED_SILU,
    .build = gpt_oss_build,
};
