/* Steps through the program, and has the formulas of kernels/program.h that are not about attention
 * or experts. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/kernels/reference_ops.h"

void reference_round_to_fp8(double *values, size_t count)
{
    double scale = 0;
    for (size_t i = 0; i < count; i++)
        scale = MAX(scale, fabs(values[i]) / 448);
    for (size_t i = 0; scale > 0 && i < count; i++) {
        int exponent;
        frexp(values[i] / scale, &exponent);
        double spacing = ldexp(scale, MAX(exponent - 4, -9));
        values[i] = nearbyint(values[i] / spacing) * spacing;
    }
}

void reference_log_softmax(double *values, uint32_t count)
{
    double largest = -INFINITY;
    for (uint32_t i = 0; i < count; i++)
        largest = MAX(largest, values[i]);
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += exp(values[i] - largest);
    double log_total = largest + log(sum);
    for (uint32_t i = 0; i < count; i++)
        values[i] -= log_total;
}

void reference_normalize(const struct reference *reference, const struct op *op, double *outputs,
                         const double *inputs, const float *weights, uint32_t count)
{
    double squares = 0;
    for (uint32_t i = 0; i < count; i++)
        squares += inputs[i] * inputs[i];
    double factor = op->scale / sqrt(squares / count + op->epsilon);
    for (uint32_t i = 0; i < count; i++)
        outputs[i] = rounded(reference, inputs[i] * factor * (weights ? weights[i] : 1));
}

static double row_multiply(const struct toy_tensor *matrix, size_t row, const double *inputs)
{
    uint32_t count = matrix->tensor.columns;
    struct toy_columns columns =
        matrix->filled ? matrix->filled[row] : (struct toy_columns){0, count};
    const float *weights = matrix->values + row * count;
    double sum = 0;
    for (size_t i = columns.first; i < columns.end; i++)
        sum += inputs[i] * weights[i];
    return sum;
}

/* A GPU adds the bias after it rounds the sum, and never rounds a router's logits. */
void reference_multiply(const struct reference *reference, double *outputs, const double *inputs,
                        weight_id id)
{
    const struct toy_weight *weight = reference->weights[id];
    if (weight->is_fp8 && reference->rounding.fp8_inputs) {
        uint32_t columns = weight->parts[0].tensor.columns;
        inputs = memcpy(reference->scratch, inputs, columns * sizeof *inputs);
        reference_round_to_fp8(reference->scratch, columns);
    }
    for (uint32_t part = 0; part < weight->part_count; part++) {
        const float *bias = weight->biases[part].values;
        for (size_t row = 0; row < weight->parts[part].tensor.rows; row++) {
            double sum = row_multiply(&weight->parts[part], row, inputs);
            sum = weight->kind == WEIGHT_ROUTER ? sum : rounded(reference, sum);
            *outputs++ = sum + (bias ? bias[row] : 0);
        }
    }
}

static double activated(enum activation activation, double gate, double up)
{
    if (activation == ACTIVATION_SILU)
        return gate * sigmoid(gate) * up;
    if (activation == ACTIVATION_GELU_TANH)
        return gate * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) / 2 * up;
    gate = gate > 7 ? 7 : gate;
    up = fabs(up) > 7 ? copysign(7, up) : up;
    return gate * sigmoid(1.702 * gate) * (up + 1);
}

/* Element i of the result of an operation that works on each element by itself. */
static double element(const struct reference *reference, const struct op *op, int32_t token,
                      size_t i)
{
    size_t width = reference->program.values[op->out].width;
    const float *weights = reference_vector(reference, op->weights[0]);
    if (op->kind == OP_EMBED)
        return (double)weights[(size_t)token * width + i] * op->scale;
    if (op->kind == OP_SCALE)
        return rounded(reference, reference->values[op->out][i] * weights[0]);
    const double *in = reference->values[op->in[0]];
    if (op->kind == OP_ADD)
        return rounded(reference, reference->values[op->out][i] + in[i] * op->scale);
    const double *gate = in + i / width * 2 * width + i % width;
    return rounded(reference, activated(op->activation, gate[0], gate[width]));
}

static void op_run(struct reference *reference, const struct op *op, int32_t token)
{
    const struct value *result = &reference->program.values[op->out];
    double *out = reference->values[op->out];
    switch (op->kind) {
    case OP_EMBED:
    case OP_GATE:
    case OP_ADD:
    case OP_SCALE:
        for (size_t i = 0; i < (size_t)result->picks * result->width; i++)
            out[i] = element(reference, op, token, i);
        break;
    case OP_NORM:
        reference_normalize(reference, op, out, reference->values[op->in[0]],
                            reference_vector(reference, op->weights[0]), result->width);
        break;
    case OP_LINEAR:
        if (op_is_routed(op))
            reference_experts(reference, op);
        else
            reference_multiply(reference, out, reference->values[op->in[0]], op->weights[0]);
        break;
    case OP_ROUTE:
        reference_route(reference, op);
        break;
    case OP_COMBINE:
        reference_combine(reference, op);
        break;
    case OP_ROPE_TABLE:
        reference_rope_table(reference, op);
        break;
    case OP_ROPE_STORE:
        reference_rope_store(reference, op);
        break;
    case OP_ATTEND:
        reference_attend(reference, op);
        break;
    default:
        cr_assert_fail("the reference has no operation of kind %d", op->kind);
    }
}

const double *reference_step(struct reference *reference, uint32_t position, int32_t token)
{
    reference->position = position;
    reference->route_count = 0;
    const struct op *op = reference->program.ops;
    for (; op->kind != OP_SAMPLE; op++)
        op_run(reference, op, token);
    double *logits = reference->values[op->in[0]];
    uint32_t vocabulary = program_vocabulary(&reference->program);
    for (uint32_t i = 0; i < vocabulary; i++)
        logits[i] = capped(logits[i], op->soft_cap);
    reference_log_softmax(logits, vocabulary);
    return logits;
}

struct reference *reference_new(const struct toy *toy, uint32_t length, struct rounding rounding)
{
    struct reference *reference = calloc(1, sizeof *reference);
    cr_assert(reference && toy->design.repeats == 0);
    *reference = (struct reference){rounding, {.allocator = &allocator_system}, .length = length};
    struct arena *arena = &reference->arena;
    const struct program *program = &reference->program;
    reference->program = toy_program(toy, arena);
    reference->weights = arena_new(arena, program->weight_count, sizeof(void *));
    reference->values = arena_new(arena, program->value_count, sizeof *reference->values);
    cr_assert(!arena->failed);
    for (uint32_t i = 0, id = 0; i < toy->weight_count; i++) {
        if (toy->weights[i].part_count)
            reference->weights[id++] = &toy->weights[i];
    }
    size_t widest = length + 1;
    for (value_id id = 0; id < program->value_count; id++) {
        const struct value *value = &program->values[id];
        reference->values[id] = arena_new(arena, value->picks, value->width * sizeof(double));
        widest = MAX(widest, value->width);
    }
    reference->scratch = arena_new(arena, widest, sizeof(double));
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        struct heads heads = program->kv_layers[i].heads;
        size_t count = (size_t)length * heads.kv * heads.size;
        reference->keys[i] = arena_new(arena, count, sizeof(double));
        reference->cached_values[i] = arena_new(arena, count, sizeof(double));
    }
    cr_assert(!arena->failed);
    return reference;
}

void reference_free(struct reference *reference)
{
    arena_free(&reference->arena);
    free(reference);
}

double *reference_logprobs(const struct toy *toy, const int32_t *tokens, uint32_t count,
                           struct rounding rounding)
{
    struct reference *reference = reference_new(toy, count, rounding);
    size_t vocabulary = toy->shape.vocabulary;
    double *logprobs = calloc(count * vocabulary, sizeof *logprobs);
    cr_assert(logprobs);
    for (uint32_t at = 0; at < count; at++)
        memcpy(logprobs + at * vocabulary, reference_step(reference, at, tokens[at]),
               vocabulary * sizeof *logprobs);
    reference_free(reference);
    return logprobs;
}
