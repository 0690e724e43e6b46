/* Appends the operations of attention. */
#include "model/builder/attention.h"

#include <math.h>

#include "model/builder/blocks.h"

#define RANDOM_SINK ((struct distribution){0, 1})

/* Every layer that uses a RoPE shares its table. */
static value_id rope_table(struct builder *builder, const struct attention_options *options)
{
    struct program *program = builder->program;
    struct rope_config *rope = options->rope;
    if (options->skips_rope) {
        if (builder->identity_table == NO_VALUE)
            builder->identity_table = program_rope_table(program, NULL, options->heads.size, 1);
        return builder->identity_table;
    }
    if (!rope->has_table) {
        rope->has_table = true;
        rope->first_frequency = program->frequency_count;
        rope->table = program_rope_table(program, rope->frequencies, rope->width, rope->table_gain);
    }
    return rope->table;
}

/* Returns the scale of OP_ATTEND. YaRN's gain belongs to the rotation, so a layer without RoPE has
 * none. */
static float score_scale(struct builder *builder, const struct attention_options *options)
{
    float gain = options->skips_rope ? 1 : options->rope->score_gain;
    if (!options->score_scale)
        return gain;
    float scale = gain * options->score_scale * sqrtf((float)options->heads.size);
    if (!isnormal(scale))
        BUILDER_FAIL(builder, TROUPE_CORRUPT,
                     "the multiplier on attention's scores (%g) is out of range",
                     options->score_scale);
    return scale;
}

static value_id qkv_project(const struct builder *builder, value_id normed,
                            const struct attention_options *options)
{
    struct heads heads = options->heads;
    struct matrix_declaration matrix = {
        WEIGHT_MATRIX,
        builder->config->shape.hidden,
        {{"self_attn.q_proj", heads.query * heads.size},
         {"self_attn.k_proj", heads.kv * heads.size},
         {options->values_are_keys ? NULL : "self_attn.v_proj", heads.kv * heads.size}},
        options->has_qkv_bias,
        .fused_module = options->is_fused ? "self_attn.qkv_proj" : NULL};
    return program_linear(builder->program, normed, declare_matrix(builder, matrix),
                          VALUE_ACTIVATION);
}

static struct rope_store_options store_options(const struct builder *builder,
                                               const struct attention_options *options)
{
    struct rope_store_options store = {NO_WEIGHT,
                                       NO_WEIGHT,
                                       builder->config->norm_epsilon,
                                       {options->values_are_keys, options->normalizes_values,
                                        options->rope->query_gain, options->rope->gain_period}};
    if (options->has_head_norms) {
        store.query_norm = declare_norm(builder, "self_attn.q_norm", options->heads.size);
        store.key_norm = declare_norm(builder, "self_attn.k_norm", options->heads.size);
    }
    return store;
}

value_id block_attention(struct builder *builder, value_id residual,
                         struct attention_options options)
{
    struct program *program = builder->program;
    const struct model_shape *shape = &builder->config->shape;
    if (!options.rope)
        options.rope = &builder->config->rope;
    if (!options.heads.query)
        options.heads = (struct heads){shape->heads, shape->kv_heads, shape->head_size};
    struct heads heads = options.heads;

    value_id table = rope_table(builder, &options);
    value_id normed = block_norm(builder, residual, "input_layernorm", VALUE_ACTIVATION);
    value_id qkv = qkv_project(builder, normed, &options);
    uint32_t window = window_of_layer(builder, options.window, options.slides);
    uint32_t kv_layer = program_add_kv_layer(program, heads, window);
    value_id queries =
        program_rope_store(program, qkv, table, kv_layer, store_options(builder, &options));
    struct attend_options attend = {score_scale(builder, &options), options.soft_cap, NO_WEIGHT};
    if (options.has_sinks)
        attend.sinks = declare_parameter(builder, "self_attn.sinks", heads.query, RANDOM_SINK);
    value_id attended = program_attend(program, queries, kv_layer, attend);

    struct matrix_declaration output = {WEIGHT_MATRIX,
                                        heads.query * heads.size,
                                        {{"self_attn.o_proj", shape->hidden}},
                                        options.has_output_bias,
                                        .joins_residual = true};
    return program_linear(program, attended, declare_matrix(builder, output), VALUE_FLOAT32);
}
