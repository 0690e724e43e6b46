/* Llama 1 to 3, and the many models that share their architecture. */
#include "model/families/family.h"

static void llama_build(struct builder *builder)
{
    bool has_attention_bias = builder_flag(builder, "attention_bias", false);
    struct layer_options options = {
        .attention = {.has_qkv_bias = has_attention_bias,
                      .has_output_bias = has_attention_bias,
                      .window = window_refuse(builder)},
        .mlp = {.has_bias = builder_flag(builder, "mlp_bias", false)},
    };
    block_uniform_model(builder, options);
}

const struct family llama_family = {
    .architecture = "LlamaForCausalLM",
    .model_type = "llama",
    .defaults = {.context = 2048, .end_token = 2},
    .rope = {.theta = 10000},
    .build = llama_build,
};
