/* Declares weights and appends operations. A weight is declared with the distribution that it has
 * if it is random. */
#include "model/builder/blocks.h"

#include <math.h>
#include <stdio.h>

#define RANDOM_NORM_SPREAD 0.1F
#define RANDOM_BIAS_SPREAD 0.02F

/* ---- Weights ---- */

struct matrix_declaration {
    enum weight_kind kind;
    uint32_t inputs;
    struct {
        const char *module;
        uint32_t outputs;
    } parts[WEIGHT_MAX_PARTS];
    bool has_bias;
    bool joins_residual;
};

static const char *module_name(const struct builder *builder, const char *module)
{
    if (builder->layer == NO_LAYER)
        return module;
    char name[128];
    int size = snprintf(name, sizeof name, "model.layers.%u.%s", builder->layer, module);
    struct arena *arena = builder->program->arena;
    return arena->failed ? NULL : arena_copy(arena, name, size);
}

static weight_id vector_declare(const struct builder *builder, const char *module, uint32_t size)
{
    struct tensor vector = {.rows = 1, .columns = size, .center = 1, .spread = RANDOM_NORM_SPREAD};
    struct program_weight weight = {{WEIGHT_VECTOR, 1, .parts = {vector}},
                                    {module_name(builder, module)},
                                    .layer = builder->layer};
    return program_add_weight(builder->program, &weight);
}

/* A uniform in (-s, s) has the variance s * s / 3, so this keeps the variance of a normalized
 * input. All outputs that are added to the residual stream share one unit of variance, which keeps
 * activations near 1 at any depth, far inside the range of float16. */
static float random_spread(const struct builder *builder, const struct matrix_declaration *matrix)
{
    float shares = matrix->joins_residual ? 2.0F * (float)builder->config->shape.layers : 1.0F;
    return sqrtf(3.0F / ((float)matrix->inputs * shares));
}

static weight_id matrix_declare(const struct builder *builder, struct matrix_declaration matrix)
{
    struct program_weight weight = {{matrix.kind, .has_bias = matrix.has_bias},
                                    .layer = builder->layer};
    struct weight_source *source = &weight.source;
    for (uint32_t i = 0; i < WEIGHT_MAX_PARTS && matrix.parts[i].module; i++) {
        uint32_t outputs = matrix.parts[i].outputs;
        weight.modules[i] = module_name(builder, matrix.parts[i].module);
        source->parts[source->part_count++] = (struct tensor){
            .rows = outputs, .columns = matrix.inputs, .spread = random_spread(builder, &matrix)};
        if (matrix.has_bias)
            source->biases[i] =
                (struct tensor){.rows = 1, .columns = outputs, .spread = RANDOM_BIAS_SPREAD};
    }
    return program_add_weight(builder->program, &weight);
}

static weight_id table_declare(const struct builder *builder, const char *module)
{
    const struct model_shape *shape = &builder->config->shape;
    return matrix_declare(builder,
                          (struct matrix_declaration){WEIGHT_MATRIX, shape->hidden,
                                                      .parts = {{module, shape->vocabulary}}});
}

/* ---- The parts of a layer ---- */

static value_id norm(const struct builder *builder, value_id residual, const char *module,
                     float scale)
{
    weight_id weight = vector_declare(builder, module, builder->config->shape.hidden);
    return program_norm(builder->program, residual, weight, builder->config->norm_epsilon, scale,
                        VALUE_ACTIVATION);
}

/* A projection back to the width of the residual stream. */
static value_id projection_down(const struct builder *builder, value_id in, uint32_t width,
                                const char *module, bool has_bias)
{
    struct matrix_declaration matrix = {WEIGHT_MATRIX,
                                        width,
                                        {{module, builder->config->shape.hidden}},
                                        has_bias,
                                        .joins_residual = true};
    return program_linear(builder->program, in, matrix_declare(builder, matrix), VALUE_FLOAT32);
}

/* Every layer that uses a table shares it. */
static value_id rope_table(struct builder *builder, bool skips_rope)
{
    const struct model_config *config = builder->config;
    value_id *table = skips_rope ? &builder->identity_table : &builder->rope_table;
    if (*table == NO_VALUE)
        *table = program_rope_table(builder->program, skips_rope ? NULL : config->rope.frequencies,
                                    config->shape.head_size, 1);
    return *table;
}

/* Returns the scale of OP_ATTEND. YaRN's gain belongs to the rotation, so a layer without RoPE has
 * none. */
static float score_scale(struct builder *builder, struct attention_options options)
{
    const struct model_config *config = builder->config;
    float gain = options.skips_rope ? 1 : config->rope.score_gain;
    if (!options.score_scale)
        return gain;
    float scale = gain * options.score_scale * sqrtf((float)config->shape.head_size);
    if (!isnormal(scale)) {
        struct error error;
        error_set(&error, TROUPE_CORRUPT,
                  "the multiplier on attention's scores (%g) is out of range", options.score_scale);
        builder_fail(builder, &error);
    }
    return scale;
}

static value_id attention(struct builder *builder, value_id normed, value_id table,
                          struct attention_options options)
{
    struct program *program = builder->program;
    struct model_config *config = builder->config;
    struct heads heads = {config->shape.heads, config->shape.kv_heads, config->shape.head_size};
    struct matrix_declaration matrix = {WEIGHT_MATRIX,
                                        config->shape.hidden,
                                        {{"self_attn.q_proj", heads.query * heads.size},
                                         {"self_attn.k_proj", heads.kv * heads.size},
                                         {"self_attn.v_proj", heads.kv * heads.size}},
                                        .has_bias = options.has_qkv_bias};
    value_id qkv =
        program_linear(program, normed, matrix_declare(builder, matrix), VALUE_ACTIVATION);
    struct rope_store_options norms = {NO_WEIGHT, NO_WEIGHT, .epsilon = config->norm_epsilon};
    if (options.has_head_norms) {
        norms.query_norm = vector_declare(builder, "self_attn.q_norm", heads.size);
        norms.key_norm = vector_declare(builder, "self_attn.k_norm", heads.size);
    }
    uint32_t window = window_of_layer(builder, options.window, options.slides);
    config->windows[builder->layer] = window;
    uint32_t kv_layer = program_add_kv_layer(program, heads, window);
    value_id queries = program_rope_store(program, qkv, table, kv_layer, norms);
    value_id attended =
        program_attend(program, queries, kv_layer,
                       (struct attend_options){score_scale(builder, options), .sinks = NO_WEIGHT});
    return projection_down(builder, attended, heads.query * heads.size, "self_attn.o_proj",
                           options.has_output_bias);
}

static value_id gated_mlp(const struct builder *builder, value_id normed, bool has_bias)
{
    const struct model_shape *shape = &builder->config->shape;
    struct matrix_declaration matrix = {
        WEIGHT_GATE_UP,
        shape->hidden,
        {{"mlp.gate_proj", shape->mlp}, {"mlp.up_proj", shape->mlp}},
        .has_bias = has_bias};
    value_id gate_up =
        program_linear(builder->program, normed, matrix_declare(builder, matrix), VALUE_ACTIVATION);
    return projection_down(builder, program_gate(builder->program, gate_up, ACTIVATION_SILU),
                           shape->mlp, "mlp.down_proj", has_bias);
}

/* ---- Blocks ---- */

value_id block_embedding(struct builder *builder, float scale)
{
    return program_embed(builder->program, table_declare(builder, "model.embed_tokens"), scale);
}

void block_decoder_layer(struct builder *builder, uint32_t layer, value_id residual,
                         struct layer_options options)
{
    float scale = options.residual_scale ? options.residual_scale : 1;
    builder->layer = layer;
    value_id table = rope_table(builder, options.attention.skips_rope);
    value_id normed = norm(builder, residual, "input_layernorm", 1);
    program_add(builder->program, residual, attention(builder, normed, table, options.attention),
                scale);
    normed = norm(builder, residual, "post_attention_layernorm", 1);
    program_add(builder->program, residual, gated_mlp(builder, normed, options.has_mlp_bias),
                scale);
    builder->layer = NO_LAYER;
}

/* The head is linear, so the scale can go on its input, where it costs nothing. */
void block_head(struct builder *builder, value_id residual, float scale)
{
    struct program *program = builder->program;
    value_id normed = norm(builder, residual, "model.norm", scale);
    weight_id head = table_declare(builder, "lm_head");
    program_sample(program, program_linear(program, normed, head, VALUE_FLOAT32), 0);
}
