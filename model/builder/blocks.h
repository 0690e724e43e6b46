/* The blocks that families share. Each declares its weights and appends its operations to the
 * program. */
#pragma once

#include "model/builder/attention.h"
#include "model/builder/declare.h"
#include "model/builder/mlp.h"
#include "model/builder/windows.h"

struct layer_options {
    struct attention_options attention;
    struct mlp_options mlp;
    const struct expert_options *experts; /* if not NULL, they take the place of the MLP */
    float residual_scale; /* on what attention and the MLP add to the residual; 0 for 1 */
};

/* A program starts with this. Returns the residual stream. */
value_id block_embedding(struct builder *builder, float scale);
/* An RMS norm as wide as the residual stream. `type` is as in program_norm. */
value_id block_norm(const struct builder *builder, value_id in, const char *module,
                    enum value_type type);
/* residual += norm(addend) */
void block_add_normed(const struct builder *builder, value_id residual, value_id addend,
                      const char *module);
/* A pre-norm decoder layer: residual += attention(norm(residual)), and then the same with a gated
 * MLP. */
void block_decoder_layer(struct builder *builder, uint32_t layer, value_id residual,
                         struct layer_options options);
/* A program ends with this: the final norm, the logits times `scale` and under any cap, and
 * sampling. */
void block_head(struct builder *builder, value_id residual, float scale, float soft_cap);
/* A whole program, for a model whose layers are all alike and whose ends have no scale. */
void block_uniform_model(struct builder *builder, struct layer_options options);
