/* Mistral is a Llama with no biases, whose layers may all have a sliding window. Mixtral has
 * experts in place of its MLP. In Ministral 3, the queries grow with the position. */
#include "model/families/family.h"

static void mistral_build(struct builder *builder)
{
    struct attention_options attention = {.window = window_read(builder, 4096), .slides = true};
    block_uniform_model(builder, (struct layer_options){.attention = attention});
}

static struct attention_options uniform_attention(struct builder *builder)
{
    uint32_t window = window_in_every_layer(builder, window_read(builder, WINDOW_WHOLE));
    return (struct attention_options){.window = window, .slides = true};
}

static void mixtral_build(struct builder *builder)
{
    struct expert_options experts = {
        .names = {"block_sparse_moe.gate", "block_sparse_moe.experts", "w1", "w3", "w2",
                  usual_expert_names.stacked_gate_up, usual_expert_names.stacked_down},
        .routing = routing_read(builder, "num_local_experts", 8, "num_experts_per_tok", 2),
        .width = builder->config->shape.mlp,
    };
    block_uniform_model(builder,
                        (struct layer_options){uniform_attention(builder), .experts = &experts});
}

static void ministral3_build(struct builder *builder)
{
    block_uniform_model(builder, (struct layer_options){.attention = uniform_attention(builder)});
}

const struct family mistral_family = {
    .architecture = "MistralForCausalLM",
    .model_type = "mistral",
    .defaults = {.shape = {.kv_heads = 8}, .context = 131072, .end_token = 2},
    .rope = {.theta = 10000},
    .build = mistral_build,
};

const struct family mixtral_family = {
    .architecture = "MixtralForCausalLM",
    .model_type = "mixtral",
    .defaults = {.shape = {.kv_heads = 8}, .context = 131072, .norm_epsilon = 1e-5, .end_token = 2},
    .rope = {.theta = 1e6},
    .renamings = {{"block_sparse_moe.gate", "mlp.gate"}},
    .build = mixtral_build,
};

const struct family ministral3_family = {
    .architecture = "Ministral3ForCausalLM",
    .model_type = "ministral3",
    .defaults = {.shape = {.layers = 34,
                           .hidden = 4096,
                           .heads = 32,
                           .kv_heads = 8,
                           .head_size = 128,
                           .mlp = 14336,
                           .vocabulary = 131072},
                 .context = 262144,
                 .norm_epsilon = 1e-5,
                 .end_token = 2},
    .rope = {.theta = 10000,
             .parameters = "{\"rope_type\": \"yarn\", \"rope_theta\": 1e6, \"factor\": 16, "
                           "\"original_max_position_embeddings\": 16384, \"mscale\": 1, "
                           "\"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}",
             .has_query_gain = true},
    .build = ministral3_build,
};
