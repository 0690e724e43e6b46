/* Joins attention and MLPs into layers, and makes the two ends of a model. */
#include "model/builder/blocks.h"

static weight_id table_declare(const struct builder *builder, const char *module)
{
    const struct model_shape *shape = &builder->config->shape;
    return declare_matrix(builder,
                          (struct matrix_declaration){WEIGHT_MATRIX, shape->hidden,
                                                      .parts = {{module, shape->vocabulary}}});
}

static value_id scaled_norm(const struct builder *builder, value_id in, const char *module,
                            float scale, enum value_type type)
{
    weight_id weight = declare_norm(builder, module, builder->config->shape.hidden);
    return program_norm(builder->program, in, weight, builder->config->norm_epsilon, scale, type);
}

value_id block_embedding(struct builder *builder, float scale)
{
    return program_embed(builder->program, table_declare(builder, "model.embed_tokens"), scale);
}

value_id block_norm(const struct builder *builder, value_id in, const char *module,
                    enum value_type type)
{
    return scaled_norm(builder, in, module, 1, type);
}

void block_add_normed(const struct builder *builder, value_id residual, value_id addend,
                      const char *module)
{
    program_add(builder->program, residual, block_norm(builder, addend, module, VALUE_FLOAT32), 1);
}

void block_decoder_layer(struct builder *builder, uint32_t layer, value_id residual,
                         struct layer_options options)
{
    float scale = options.residual_scale ? options.residual_scale : 1;
    builder->layer = layer;
    program_add(builder->program, residual, block_attention(builder, residual, options.attention),
                scale);
    value_id normed = block_norm(builder, residual, "post_attention_layernorm", VALUE_ACTIVATION);
    value_id result = options.experts ? block_experts(builder, normed, normed, options.experts)
                                      : block_mlp(builder, normed, options.mlp);
    program_add(builder->program, residual, result, scale);
}

/* The head is linear, so the scale can go on its input, where it costs nothing. */
void block_head(struct builder *builder, value_id residual, float scale, float soft_cap)
{
    struct program *program = builder->program;
    builder->layer = NO_LAYER;
    value_id normed = scaled_norm(builder, residual, "model.norm", scale, VALUE_ACTIVATION);
    weight_id head = table_declare(builder, "lm_head");
    program_sample(program, program_linear(program, normed, head, VALUE_FLOAT32), soft_cap);
}

void block_uniform_model(struct builder *builder, struct layer_options options)
{
    value_id residual = block_embedding(builder, 1);
    for (uint32_t layer = 0; layer < builder->config->shape.layers; layer++)
        block_decoder_layer(builder, layer, residual, options);
    block_head(builder, residual, 1, 0);
}
