/* Phi-3 and Phi-4: a Mistral whose projections are stored fused. RoPE may cover part of each head,
 * and is often LongRoPE. */
#include "model/families/family.h"

static void phi3_build(struct builder *builder)
{
    uint32_t window = window_in_every_layer(builder, window_read(builder, WINDOW_WHOLE));
    struct layer_options options = {
        .attention = {.is_fused = true, .window = window, .slides = true},
        .mlp = {.is_fused = true},
    };
    block_uniform_model(builder, options);
}

const struct family phi3_family = {
    .architecture = "Phi3ForCausalLM",
    .model_type = "phi3",
    .defaults = {.context = 4096, .norm_epsilon = 1e-5, .end_token = 32000},
    .rope = {.theta = 10000,
             .rotary_fraction = 1,
             .original_context = 4096,
             .has_old_longrope_names = true},
    .build = phi3_build,
};
