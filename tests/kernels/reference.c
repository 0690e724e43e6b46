/* The formulas of kernels/program.h, one token at a time. */
#include "tests/kernels/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/integer.h"

struct reference {
    const struct toy *toy;
    struct rounding rounding;
    uint32_t position;
    double *residual;
    double *normalized;
    double *inner;
    double *other;
    double *inputs;
    double *scores;
    double *keys[TOY_LAYERS];
    double *values[TOY_LAYERS];
};

static double *doubles_new(size_t count)
{
    double *values = calloc(count, sizeof *values);
    cr_assert(values);
    return values;
}

static double rounded(const struct reference *reference, double value)
{
    enum dtype dtype = reference->rounding.activations;
    return dtype == DTYPE_FLOAT32 ? value : number_round(value, dtype);
}

/* The values share one scale, which takes the largest to 448. */
static void run_round_to_fp8(double *values, size_t count)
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

static void heads_store(const struct reference *reference, double *heads)
{
    const struct toy_shape *shape = &reference->toy->shape;
    for (size_t i = 0; i < (size_t)shape->kv_heads * shape->head_size; i++)
        heads[i] = rounded(reference, heads[i]);
    for (size_t head = 0; reference->rounding.fp8_kv && head < shape->kv_heads; head++) {
        double *values = heads + head * shape->head_size;
        run_round_to_fp8(values, shape->head_size);
        for (size_t i = 0; i < shape->head_size; i++)
            values[i] = rounded(reference, values[i]);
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

static void vector_normalize(const struct reference *reference, double *outputs,
                             const double *inputs, const struct toy_weight *norm)
{
    uint32_t size = norm->parts[0].tensor.columns;
    double squares = 0;
    for (uint32_t i = 0; i < size; i++)
        squares += inputs[i] * inputs[i];
    double root = sqrt(squares / size + reference->toy->shape.norm_epsilon);
    for (uint32_t i = 0; i < size; i++)
        outputs[i] = rounded(reference, inputs[i] / root * norm->parts[0].values[i]);
}

static void normalize(const struct reference *reference, const struct toy_weight *norm)
{
    vector_normalize(reference, reference->normalized, reference->residual, norm);
}

static void multiply(const struct reference *reference, double *outputs, const double *inputs,
                     const struct toy_weight *weight, uint32_t part)
{
    const struct tensor *tensor = &weight->parts[part].tensor;
    const float *bias = weight->biases[part].values;
    const struct toy_columns *filled = weight->parts[part].filled;
    if (weight->is_fp8 && reference->rounding.fp8_inputs) {
        inputs = memcpy(reference->inputs, inputs, tensor->columns * sizeof *inputs);
        run_round_to_fp8(reference->inputs, tensor->columns);
    }
    for (size_t row = 0; row < tensor->rows; row++) {
        struct toy_columns columns =
            filled ? filled[row] : (struct toy_columns){0, tensor->columns};
        const float *weights = weight->parts[part].values + row * tensor->columns;
        double sum = 0;
        for (size_t i = columns.first; i < columns.end; i++)
            sum += inputs[i] * weights[i];
        outputs[row] = rounded(reference, sum) + (bias ? bias[row] : 0); /* as on a GPU */
    }
}

static void residual_add(const struct reference *reference, const struct toy_weight *weight)
{
    multiply(reference, reference->other, reference->inner, weight, 0);
    for (uint32_t i = 0; i < reference->toy->shape.hidden; i++)
        reference->residual[i] =
            rounded(reference, reference->residual[i] +
                                   reference->toy->shape.residual_scale * reference->other[i]);
}

static void rotate(const struct reference *reference, double *heads, uint32_t count,
                   const struct toy_weight *norm, const float *frequencies)
{
    const struct toy_shape *shape = &reference->toy->shape;
    for (size_t at = 0; norm->part_count && at < (size_t)count * shape->head_size;
         at += shape->head_size)
        vector_normalize(reference, heads + at, heads + at, norm);
    uint32_t half = shape->head_size / 2;
    for (uint32_t i = 0; frequencies && i < half; i++) {
        double angle = (float)reference->position * frequencies[i];
        double cosine = cos(angle);
        double sine = sin(angle);
        for (size_t head = 0; head < count; head++) {
            double *pair = heads + head * shape->head_size + i;
            double low = pair[0];
            pair[0] = rounded(reference, low * cosine - pair[half] * sine);
            pair[half] = rounded(reference, pair[half] * cosine + low * sine);
        }
    }
}

/* Replaces the query with the output. */
static void head_attend(const struct reference *reference, double *query, const double *keys,
                        const double *values, uint32_t window)
{
    size_t size = reference->toy->shape.head_size;
    size_t stride = reference->toy->shape.kv_heads * size;
    double *scores = reference->scores;
    uint32_t seen = MIN(reference->position + 1, window);
    keys += (reference->position + 1 - seen) * stride;
    values += (reference->position + 1 - seen) * stride;
    for (size_t key = 0; key < seen; key++) {
        double sum = 0;
        for (size_t i = 0; i < size; i++)
            sum += query[i] * keys[key * stride + i];
        scores[key] = sum * reference->toy->shape.score_gain / sqrt((double)size);
    }
    reference_log_softmax(scores, seen);
    double output[TOY_MAX_HEAD_SIZE] = {0};
    for (size_t key = 0; key < seen; key++) {
        double weight = rounded(reference, exp(scores[key]));
        for (size_t i = 0; i < size; i++)
            output[i] += weight * values[key * stride + i];
    }
    for (size_t i = 0; i < size; i++)
        query[i] = rounded(reference, output[i]);
}

static void layer_run(const struct reference *reference, uint32_t layer)
{
    const struct toy_shape *shape = &reference->toy->shape;
    const struct toy_weight *weights = reference->toy->weights + layer * TOY_ROLES;
    size_t size = shape->head_size;
    double *keys = reference->keys[layer];
    double *values = reference->values[layer];
    size_t newest = size * shape->kv_heads * reference->position;
    bool skips_rope = reference->toy->design.skips_rope && layer == 1;
    const float *frequencies = skips_rope ? NULL : reference->toy->frequencies;

    normalize(reference, &weights[TOY_ATTENTION_NORM]);
    multiply(reference, reference->inner, reference->normalized, &weights[TOY_QKV], 0);
    multiply(reference, keys + newest, reference->normalized, &weights[TOY_QKV], 1);
    multiply(reference, values + newest, reference->normalized, &weights[TOY_QKV], 2);
    rotate(reference, reference->inner, shape->heads, &weights[TOY_QUERY_NORM], frequencies);
    rotate(reference, keys + newest, shape->kv_heads, &weights[TOY_KEY_NORM], frequencies);
    heads_store(reference, keys + newest);
    heads_store(reference, values + newest);
    for (size_t head = 0; head < shape->heads; head++) {
        size_t shared = head * shape->kv_heads / shape->heads * size;
        head_attend(reference, reference->inner + head * size, keys + shared, values + shared,
                    reference->toy->windows[layer]);
    }
    residual_add(reference, &weights[TOY_OUTPUT]);

    normalize(reference, &weights[TOY_MLP_NORM]);
    multiply(reference, reference->inner, reference->normalized, &weights[TOY_GATE_UP], 0);
    multiply(reference, reference->other, reference->normalized, &weights[TOY_GATE_UP], 1);
    for (uint32_t i = 0; i < shape->mlp; i++) {
        double gate = reference->inner[i];
        reference->inner[i] = rounded(reference, gate / (1 + exp(-gate)) * reference->other[i]);
    }
    residual_add(reference, &weights[TOY_DOWN]);
}

double *reference_logprobs(const struct toy *toy, const int32_t *tokens, uint32_t count,
                           struct rounding rounding)
{
    const struct toy_shape *shape = &toy->shape;
    size_t width = shape->hidden + shape->mlp + shape->heads * shape->head_size;
    size_t cached = (size_t)count * shape->kv_heads * shape->head_size;
    double *memory = doubles_new(5 * width + count + cached * 2 * TOY_LAYERS);
    struct reference reference = {
        .toy = toy,
        .rounding = rounding,
        .residual = memory,
        .normalized = memory + width,
        .inner = memory + 2 * width,
        .other = memory + 3 * width,
        .inputs = memory + 4 * width,
        .scores = memory + 5 * width,
    };
    for (size_t layer = 0; layer < TOY_LAYERS; layer++) {
        reference.keys[layer] = reference.scores + count + 2 * layer * cached;
        reference.values[layer] = reference.keys[layer] + cached;
    }

    const float *table = toy->weights[TOY_EMBEDDING].parts[0].values;
    const struct toy_weight *head = &toy->weights[toy->design.tied_head ? TOY_EMBEDDING : TOY_HEAD];
    double *logprobs = doubles_new((size_t)count * shape->vocabulary);
    for (; reference.position < count; reference.position++) {
        for (uint32_t i = 0; i < shape->hidden; i++)
            reference.residual[i] = shape->embedding_scale *
                                    table[(size_t)tokens[reference.position] * shape->hidden + i];
        for (uint32_t layer = 0; layer < TOY_LAYERS; layer++)
            layer_run(&reference, layer);
        double *row = logprobs + (size_t)reference.position * shape->vocabulary;
        normalize(&reference, &toy->weights[TOY_FINAL_NORM]);
        multiply(&reference, row, reference.normalized, head, 0);
        for (uint32_t i = 0; i < shape->vocabulary; i++)
            row[i] *= shape->logit_scale;
        reference_log_softmax(row, shape->vocabulary);
    }
    free(memory);
    return logprobs;
}
