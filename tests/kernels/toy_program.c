/* Builds a toy's program, in the forms that the families use. */
#include <criterion/criterion.h>

#include "tests/kernels/toy.h"

struct layer {
    struct program *program;
    const struct toy *toy;
    uint32_t index;
    const weight_id *roles;  /* by toy_role */
    const weight_id *extras; /* by toy_extra */
    value_id residual;
};

static weight_id weight_declare(struct program *program, const struct toy_weight *weight)
{
    struct program_weight declared = {
        .source = {weight->kind, weight->part_count, weight->biases[0].values != NULL,
                   .is_expert = weight->is_expert, .rounds_to_fp8 = weight->rounds_to_fp8},
        .layer = weight->layer,
    };
    for (uint32_t part = 0; part < weight->part_count; part++) {
        declared.source.parts[part] = weight->parts[part].tensor;
        declared.source.biases[part] = weight->biases[part].tensor;
    }
    return weight->part_count ? program_add_weight(program, &declared) : NO_WEIGHT;
}

static value_id pre_norm(const struct layer *layer, weight_id weight, float scale)
{
    return program_norm(layer->program, layer->residual, weight, layer->toy->shape.norm_epsilon,
                        scale, VALUE_ACTIVATION);
}

/* Does nothing if the toy lacks the norm. */
static value_id post_norm(const struct layer *layer, value_id x, enum toy_extra norm)
{
    if (layer->extras[norm] == NO_WEIGHT)
        return x;
    return program_norm(layer->program, x, layer->extras[norm], layer->toy->shape.norm_epsilon, 1,
                        VALUE_FLOAT32);
}

static value_id attention_append(const struct layer *layer, value_id table)
{
    struct program *p = layer->program;
    const struct toy *toy = layer->toy;
    struct rope_store_options rope = {layer->roles[TOY_QUERY_NORM], layer->roles[TOY_KEY_NORM],
                                      toy->shape.norm_epsilon, toy->design.ropes[layer->index]};
    struct attend_options attend = {toy->shape.score_gain, toy->design.score_cap,
                                    layer->extras[TOY_SINKS]};
    value_id x = pre_norm(layer, layer->roles[TOY_ATTENTION_NORM], 1);
    x = program_linear(p, x, layer->roles[TOY_QKV], VALUE_ACTIVATION);
    x = program_attend(p, program_rope_store(p, x, table, layer->index, rope), layer->index,
                       attend);
    return program_linear(p, x, layer->roles[TOY_OUTPUT], VALUE_FLOAT32);
}

static value_id mlp_append(const struct layer *layer, value_id x)
{
    struct program *p = layer->program;
    x = program_linear(p, x, layer->roles[TOY_GATE_UP], VALUE_ACTIVATION);
    x = program_gate(p, x, layer->toy->design.activation);
    return program_linear(p, x, layer->roles[TOY_DOWN], VALUE_FLOAT32);
}

static value_id route_append(const struct layer *layer, value_id x)
{
    const struct toy_experts *experts = &layer->toy->design.experts;
    struct route_options options = {
        experts->routing,
        layer->extras[TOY_ROUTER],
        layer->extras[TOY_CHOICE_BIAS],
        layer->extras[TOY_EXPERT_SCALES],
        experts->scale ? experts->scale : 1,
    };
    return program_route(layer->program, x, options);
}

static value_id experts_append(const struct layer *layer, value_id x, value_id routes,
                               value_id addend)
{
    struct program *p = layer->program;
    const struct toy_design *design = &layer->toy->design;
    weight_id first = layer->extras[TOY_EXPERTS];
    x = program_gate(p, program_experts(p, x, routes, first, VALUE_ACTIVATION), design->activation);
    x = program_experts(p, x, routes, first + design->experts.routing.experts, VALUE_FLOAT32);
    return program_combine(p, x, routes, addend);
}

/* In Gemma 4's order, which leaves norms and additions next to each other. */
static value_id mlp_and_experts_append(const struct layer *layer)
{
    value_id x = pre_norm(layer, layer->extras[TOY_EXPERTS_NORM], 1);
    value_id dense = mlp_append(layer, pre_norm(layer, layer->roles[TOY_MLP_NORM], 1));
    value_id routes = route_append(layer, pre_norm(layer, layer->extras[TOY_ROUTER_NORM], 0.6F));
    x = experts_append(layer, x, routes, NO_VALUE);
    value_id sum = post_norm(layer, dense, TOY_MLP_POST_NORM);
    program_add(layer->program, sum, post_norm(layer, x, TOY_EXPERTS_POST_NORM), 1);
    return sum;
}

static value_id feed_forward_append(const struct layer *layer)
{
    if (layer->extras[TOY_EXPERTS_NORM] != NO_WEIGHT)
        return mlp_and_experts_append(layer);
    value_id x = pre_norm(layer, layer->roles[TOY_MLP_NORM], 1);
    if (!toy_has_experts(layer->toy, layer->index))
        return mlp_append(layer, x);
    value_id routes = route_append(layer, x);
    value_id shared = layer->toy->design.experts.keeps_mlp ? mlp_append(layer, x) : NO_VALUE;
    return experts_append(layer, x, routes, shared);
}

static void layer_append(const struct layer *layer, value_id table)
{
    float scale = layer->toy->shape.residual_scale;
    value_id x = post_norm(layer, attention_append(layer, table), TOY_ATTENTION_POST_NORM);
    program_add(layer->program, layer->residual, x, scale);
    x = post_norm(layer, feed_forward_append(layer), TOY_POST_NORM);
    program_add(layer->program, layer->residual, x, scale);
    if (layer->extras[TOY_LAYER_SCALE] != NO_WEIGHT)
        program_scale(layer->program, layer->residual, layer->extras[TOY_LAYER_SCALE]);
}

/* The layers share a table if they can. */
static void tables_append(struct program *program, const struct toy *toy, value_id *tables)
{
    const struct toy_design *design = &toy->design;
    float scale = design->rope_scale ? design->rope_scale : 1;
    uint32_t width = toy_rope_width(toy, 1);
    tables[0] = program_rope_table(program, toy->frequencies[0], toy_rope_width(toy, 0), scale);
    if (design->skips_rope)
        tables[1] = program_rope_table(program, NULL, width, 1);
    else if (width != toy_rope_width(toy, 0))
        tables[1] = program_rope_table(program, toy->frequencies[1], width, scale);
    else
        tables[1] = tables[0];
}

struct program toy_program(const struct toy *toy, struct arena *arena)
{
    const struct toy_design *design = &toy->design;
    const struct toy_shape *shape = &toy->shape;
    struct program program = {.arena = arena};
    weight_id *ids = arena_new(arena, toy->weight_count, sizeof *ids);
    cr_assert(ids);
    for (uint32_t i = 0; i < toy->weight_count; i++)
        ids[i] = weight_declare(&program, &toy->weights[i]);
    for (uint32_t i = 0; i < TOY_LAYERS; i++)
        program_add_kv_layer(&program, shape->heads[i],
                             design->windows[i] ? design->windows[i] : WINDOW_WHOLE);

    value_id residual = program_embed(&program, ids[TOY_EMBEDDING], shape->embedding_scale);
    value_id tables[TOY_LAYERS];
    tables_append(&program, toy, tables);
    for (uint32_t i = 0; i < (1 + design->repeats) * TOY_LAYERS; i++) {
        uint32_t index = i % TOY_LAYERS;
        struct layer layer = {
            &program, toy, index, ids + index * TOY_ROLES, ids + toy_extra(toy, index, 0),
            residual};
        layer_append(&layer, tables[index]);
    }
    value_id normed = program_norm(&program, residual, ids[TOY_FINAL_NORM], shape->norm_epsilon,
                                   shape->logit_scale, VALUE_ACTIVATION);
    weight_id head = ids[design->tied_head ? TOY_EMBEDDING : TOY_HEAD];
    program_sample(&program, program_linear(&program, normed, head, VALUE_FLOAT32),
                   design->logit_cap);
    struct error error;
    cr_assert(!arena->failed && program_assign_caches(&program, &error));
    return program;
}
