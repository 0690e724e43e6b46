/* The blocks that families share. Each declares its weights, under the names that transformers
 * gives them, and appends its operations to the program. */
#pragma once

#include "model/builder/builder.h"
#include "model/builder/windows.h"

struct attention_options {
    bool has_qkv_bias;
    bool has_output_bias;
    bool has_head_norms; /* q_norm and k_norm */
    bool skips_rope;
    float score_scale; /* 0 for 1 / sqrt(head size) */
    /* These two are the arguments of window_of_layer. */
    uint32_t window;
    bool slides;
};

struct layer_options {
    struct attention_options attention;
    bool has_mlp_bias;
    float residual_scale; /* on what attention and the MLP add to the residual; 0 for 1 */
};

/* A program starts with this. Returns the residual stream. */
value_id block_embedding(struct builder *builder, float scale);
/* A pre-norm decoder layer: residual += attention(norm(residual)), and then the same with a gated
 * MLP. */
void block_decoder_layer(struct builder *builder, uint32_t layer, value_id residual,
                         struct layer_options options);
/* A program ends with this: the final norm, the logits times `scale`, and sampling. */
void block_head(struct builder *builder, value_id residual, float scale);
