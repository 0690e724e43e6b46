/* Appends operations to a program, and infers the shape of each result. */
#include "kernels/program.h"

#include <string.h>

#include "runtime/integer.h"

/* Returns the array with room for one more element. Its capacity is the next power of two. */
static void *array_grow(struct arena *arena, void *array, uint32_t count, size_t size)
{
    if (arena->failed || count & (count - 1))
        return array;
    void *larger = arena_new(arena, MAX(2 * (size_t)count, 1), size);
    if (larger && count)
        memcpy(larger, array, count * size);
    return larger ? larger : array;
}

#define APPEND(program, array, count, element)                                              \
    do {                                                                                    \
        (program)->array = array_grow((program)->arena, (program)->array, (program)->count, \
                                      sizeof *(program)->array);                            \
        if (!(program)->arena->failed)                                                      \
            (program)->array[(program)->count++] = (element);                               \
    } while (0)

weight_id program_add_weight(struct program *program, const struct program_weight *weight)
{
    APPEND(program, weights, weight_count, *weight);
    return program->weight_count - 1;
}

uint32_t program_add_kv_layer(struct program *program, struct heads heads, uint32_t window)
{
    APPEND(program, kv_layers, kv_layer_count, ((struct kv_layer){heads, .window = window}));
    return program->kv_layer_count - 1;
}

static uint32_t result_width(const struct program *program, const struct op *op)
{
    switch (op->kind) {
    case OP_EMBED:
        return program_source(program, op->weights[0])->parts[0].columns;
    case OP_LINEAR:
        return weight_outputs(program_source(program, op->weights[0]));
    case OP_GATE:
        return program->values[op->in[0]].width / 2;
    case OP_ROUTE:
        return op->routing.picks;
    case OP_ROPE_STORE: {
        struct heads heads = program->kv_layers[op->kv_layer].heads;
        return heads.query * heads.size;
    }
    case OP_ROPE_TABLE:
    case OP_ALL_GATHER:
        return op->width;
    default:
        return program->values[op->in[0]].width;
    }
}

static enum value_rows result_rows(const struct program *program, const struct op *op)
{
    if (op->kind == OP_SELECT)
        return ROWS_SAMPLES;
    return op->in[0] == NO_VALUE ? ROWS_TOKENS : program->values[op->in[0]].rows;
}

static struct value result_of(const struct program *program, const struct op *op,
                              enum value_type type)
{
    struct value result = {result_width(program, op), type, result_rows(program, op), ORDER_PLAIN,
                           1};
    if (op_is_routed(op)) {
        result.order = ORDER_GROUPED;
        result.picks = op->routing.picks;
    } else if (op->kind == OP_GATE) {
        result.order = program->values[op->in[0]].order;
        result.picks = program->values[op->in[0]].picks;
    }
    return result;
}

static value_id op_append(struct program *program, struct op op, enum value_type type)
{
    if (program->arena->failed)
        return NO_VALUE;
    if (!op_is_in_place(&op) && op.kind != OP_SAMPLE) {
        struct value result = result_of(program, &op, type);
        op.out = program->value_count;
        APPEND(program, values, value_count, result);
    }
    APPEND(program, ops, op_count, op);
    return op.out;
}

static struct op op_of(enum op_kind kind, value_id in, weight_id weight)
{
    return (struct op){
        kind, {in, NO_VALUE, NO_VALUE}, NO_VALUE, {weight, NO_WEIGHT, NO_WEIGHT}, .scale = 1};
}

/* An operation that reads routes, and so shares the routing of the OP_ROUTE that made them. */
static struct op routed_op_of(const struct program *program, enum op_kind kind, value_id in,
                              value_id routes, weight_id weight)
{
    struct op op = op_of(kind, in, weight);
    op.in[1] = routes;
    for (uint32_t i = program->op_count; i-- > 0 && op.routing.experts == 0;) {
        if (program->ops[i].out == routes)
            op.routing = program->ops[i].routing;
    }
    return op;
}

value_id program_embed(struct program *program, weight_id table, float scale)
{
    struct op op = op_of(OP_EMBED, NO_VALUE, table);
    op.scale = scale;
    return op_append(program, op, VALUE_FLOAT32);
}

value_id program_rope_table(struct program *program, const float *frequencies, uint32_t width,
                            float scale)
{
    struct op op = op_of(OP_ROPE_TABLE, NO_VALUE, NO_WEIGHT);
    op.width = width;
    op.scale = scale;
    op.first_frequency = program->frequency_count;
    for (uint32_t i = 0; i < width / 2; i++)
        APPEND(program, frequencies, frequency_count, frequencies ? frequencies[i] : 0);
    return op_append(program, op, VALUE_FLOAT32);
}

value_id program_norm(struct program *program, value_id in, weight_id weight, float epsilon,
                      float scale, enum value_type type)
{
    struct op op = op_of(OP_NORM, in, weight);
    op.epsilon = epsilon;
    op.scale = scale;
    return op_append(program, op, type);
}

value_id program_linear(struct program *program, value_id in, weight_id weight,
                        enum value_type type)
{
    return op_append(program, op_of(OP_LINEAR, in, weight), type);
}

value_id program_experts(struct program *program, value_id in, value_id routes,
                         weight_id first_expert, enum value_type type)
{
    return op_append(program, routed_op_of(program, OP_LINEAR, in, routes, first_expert), type);
}

value_id program_gate(struct program *program, value_id gate_up, enum activation activation)
{
    struct op op = op_of(OP_GATE, gate_up, NO_WEIGHT);
    op.activation = activation;
    return op_append(program, op, VALUE_ACTIVATION);
}

void program_add(struct program *program, value_id sum, value_id addend, float scale)
{
    struct op op = op_of(OP_ADD, addend, NO_WEIGHT);
    op.out = sum;
    op.scale = scale;
    op_append(program, op, VALUE_FLOAT32);
}

void program_scale(struct program *program, value_id value, weight_id factor)
{
    struct op op = op_of(OP_SCALE, NO_VALUE, factor);
    op.out = value;
    op_append(program, op, VALUE_FLOAT32);
}

value_id program_route(struct program *program, value_id in, struct route_options options)
{
    struct op op = op_of(OP_ROUTE, in, options.router);
    op.weights[1] = options.choice_bias;
    op.weights[2] = options.expert_scales;
    op.scale = options.scale;
    op.routing = options.routing;
    return op_append(program, op, VALUE_ROUTES);
}

value_id program_combine(struct program *program, value_id results, value_id routes,
                         value_id addend)
{
    struct op op = routed_op_of(program, OP_COMBINE, results, routes, NO_WEIGHT);
    op.in[2] = addend;
    return op_append(program, op, VALUE_FLOAT32);
}

value_id program_rope_store(struct program *program, value_id qkv, value_id table,
                            uint32_t kv_layer, struct rope_store_options options)
{
    struct op op = op_of(OP_ROPE_STORE, qkv, options.query_norm);
    op.in[1] = table;
    op.weights[1] = options.key_norm;
    op.epsilon = options.epsilon;
    op.rope = options.variant;
    op.kv_layer = kv_layer;
    return op_append(program, op, VALUE_ACTIVATION);
}

value_id program_attend(struct program *program, value_id queries, uint32_t kv_layer,
                        struct attend_options options)
{
    struct op op = op_of(OP_ATTEND, queries, options.sinks);
    op.kv_layer = kv_layer;
    op.scale = options.scale;
    op.soft_cap = options.soft_cap;
    return op_append(program, op, VALUE_ACTIVATION);
}

void program_sample(struct program *program, value_id logits, float soft_cap)
{
    struct op op = op_of(OP_SAMPLE, logits, NO_WEIGHT);
    op.soft_cap = soft_cap;
    op_append(program, op, VALUE_FLOAT32);
}

void program_all_reduce(struct program *program, value_id value)
{
    struct op op = op_of(OP_ALL_REDUCE, NO_VALUE, NO_WEIGHT);
    op.out = value;
    op_append(program, op, VALUE_FLOAT32);
}

value_id program_all_gather(struct program *program, value_id in, uint32_t width)
{
    struct op op = op_of(OP_ALL_GATHER, in, NO_WEIGHT);
    op.width = width;
    return op_append(program, op, VALUE_FLOAT32);
}

value_id program_select(struct program *program, value_id in)
{
    if (program->arena->failed)
        return NO_VALUE;
    return op_append(program, op_of(OP_SELECT, in, NO_WEIGHT), program->values[in].type);
}

bool rewrite_begin(struct rewrite *rewrite, struct program *to, const struct program *from,
                   struct arena *arena)
{
    *to = *from;
    to->arena = arena;
    to->op_count = to->value_count = 0;
    *rewrite = (struct rewrite){from, to, arena_new(arena, from->value_count, sizeof(value_id))};
    return rewrite->values;
}

static value_id value_map(const struct rewrite *rewrite, value_id value)
{
    return value == NO_VALUE ? NO_VALUE : rewrite->values[value];
}

void rewrite_op(struct rewrite *rewrite, const struct op *op)
{
    struct op copy = *op;
    for (int i = 0; i < OP_INPUTS; i++)
        copy.in[i] = value_map(rewrite, op->in[i]);
    copy.out = value_map(rewrite, op->out);
    if (op->out == NO_VALUE)
        op_append(rewrite->to, copy, VALUE_FLOAT32);
    else
        rewrite->values[op->out] =
            op_append(rewrite->to, copy, rewrite->from->values[op->out].type);
}

const struct op *program_reader(const struct program *program, const struct op *op)
{
    for (const struct op *later = op + 1; later < program->ops + program->op_count; later++) {
        if (op_reads(later, op->out))
            return later;
    }
    return NULL;
}

value_id program_logits(const struct program *program)
{
    return program->ops[program->op_count - 1].in[0];
}

uint32_t program_vocabulary(const struct program *program)
{
    return program->values[program_logits(program)].width;
}

uint32_t program_all_reduce_width(const struct program *program)
{
    uint32_t width = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_ALL_REDUCE)
            width = MAX(width, program->values[op->out].width);
    }
    return width;
}
