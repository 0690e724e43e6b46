/* Names weights, and adds them to the program. */
#include "model/builder/declare.h"

#include <math.h>
#include <stdio.h>

#include "model/families/family.h"

enum {
    NAME_BYTES = 128,
};

static const char *full_name(const struct builder *builder, const char *module)
{
    if (builder->layer == NO_LAYER || !module)
        return module;
    char name[NAME_BYTES];
    int size = snprintf(name, sizeof name, "model.layers.%u.%s", builder->layer, module);
    struct arena *arena = builder->program->arena;
    return arena->failed ? NULL : arena_copy(arena, name, size);
}

static struct tensor vector_of(uint32_t size, struct distribution random)
{
    return (struct tensor){
        .rows = 1, .columns = size, .center = random.center, .spread = random.spread};
}

weight_id declare_norm(const struct builder *builder, const char *module, uint32_t size)
{
    struct program_weight weight = {{WEIGHT_VECTOR, 1, .parts = {vector_of(size, RANDOM_FACTOR)}},
                                    {full_name(builder, module)},
                                    .layer = builder->layer,
                                    .is_stored_less_one =
                                        builder->config->family->stores_norms_less_one};
    return program_add_weight(builder->program, &weight);
}

weight_id declare_parameter(const struct builder *builder, const char *name, uint32_t size,
                            struct distribution random)
{
    struct program_weight weight = {{WEIGHT_VECTOR, 1, .parts = {vector_of(size, random)}},
                                    {full_name(builder, name)},
                                    .layer = builder->layer,
                                    .is_parameter = true};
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

/* Its parts have no names yet. */
static struct program_weight matrix_of(const struct builder *builder,
                                       const struct matrix_declaration *matrix)
{
    struct program_weight weight = {{matrix->kind, .has_bias = matrix->has_bias},
                                    .layer = builder->layer,
                                    .fused = {.module = full_name(builder, matrix->fused_module)}};
    struct weight_source *source = &weight.source;
    for (uint32_t i = 0; i < WEIGHT_MAX_PARTS && matrix->parts[i].module; i++) {
        uint32_t outputs = matrix->parts[i].outputs;
        source->parts[source->part_count++] = (struct tensor){
            .rows = outputs, .columns = matrix->inputs, .spread = random_spread(builder, matrix)};
        if (matrix->has_bias)
            source->biases[i] = vector_of(outputs, RANDOM_BIAS);
    }
    return weight;
}

weight_id declare_matrix(const struct builder *builder, struct matrix_declaration matrix)
{
    struct program_weight weight = matrix_of(builder, &matrix);
    for (uint32_t part = 0; part < weight.source.part_count; part++)
        weight.modules[part] = full_name(builder, matrix.parts[part].module);
    return program_add_weight(builder->program, &weight);
}

weight_id declare_experts(const struct builder *builder, struct experts_declaration experts)
{
    struct program_weight weight = matrix_of(builder, &experts.matrix);
    weight.source.is_expert = true;
    weight.fused.experts = experts.count;
    weight.fused.is_interleaved = experts.is_interleaved;
    weight_id first = builder->program->weight_count;
    for (uint32_t expert = 0; expert < experts.count; expert++) {
        for (uint32_t part = 0; part < weight.source.part_count; part++) {
            char module[NAME_BYTES / 2];
            snprintf(module, sizeof module, "%s.%u.%s", experts.list, expert,
                     experts.matrix.parts[part].module);
            weight.modules[part] = full_name(builder, module);
        }
        weight.fused.expert = expert;
        program_add_weight(builder->program, &weight);
    }
    return first;
}
