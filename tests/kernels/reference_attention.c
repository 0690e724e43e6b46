/* The reference's RoPE, KV cache and attention. */
#include <string.h>

#include "runtime/integer.h"
#include "tests/kernels/reference_ops.h"

/* The angle is a float32 product, as in transformers. */
void reference_rope_table(const struct reference *reference, const struct op *op)
{
    const float *frequencies = reference->program.frequencies + op->first_frequency;
    double *table = reference->values[op->out];
    for (uint32_t i = 0; i < op->width / 2; i++) {
        double angle = (float)reference->position * frequencies[i];
        table[i] = cos(angle) * op->scale;
        table[op->width / 2 + i] = sin(angle) * op->scale;
    }
}

static void head_rotate(const struct reference *reference, const struct op *op, double *head,
                        const double *input, weight_id norm)
{
    uint32_t size = reference->program.kv_layers[op->kv_layer].heads.size;
    memcpy(head, input, size * sizeof *head);
    if (norm != NO_WEIGHT)
        reference_normalize(reference, op, head, head, reference_vector(reference, norm), size);
    const double *cosines = reference->values[op->in[1]];
    uint32_t half = reference->program.values[op->in[1]].width / 2;
    const double *sines = cosines + half;
    for (uint32_t i = 0; i < half; i++) {
        double low = head[i];
        head[i] = rounded(reference, low * cosines[i] - head[half + i] * sines[i]);
        head[half + i] = rounded(reference, head[half + i] * cosines[i] + low * sines[i]);
    }
}

static void head_round(const struct reference *reference, double *head, size_t size)
{
    for (size_t i = 0; i < size; i++)
        head[i] = rounded(reference, head[i]);
    if (!reference->rounding.fp8_kv)
        return;
    reference_round_to_fp8(head, size);
    for (size_t i = 0; i < size; i++)
        head[i] = rounded(reference, head[i]);
}

void reference_rope_store(const struct reference *reference, const struct op *op)
{
    struct heads heads = reference->program.kv_layers[op->kv_layer].heads;
    size_t size = heads.size;
    const double *q = reference->values[op->in[0]];
    const double *k = q + heads.query * size;
    const double *v = op->rope.values_are_keys ? k : k + heads.kv * size;
    double *queries = reference->values[op->out];
    for (size_t head = 0; head < heads.query; head++)
        head_rotate(reference, op, queries + head * size, q + head * size, op->weights[0]);
    if (op->rope.query_gain != 0) {
        double periods = floor((double)reference->position / op->rope.gain_period);
        double gain = 1 + op->rope.query_gain * log(1 + periods);
        for (size_t i = 0; i < heads.query * size; i++)
            queries[i] = rounded(reference, queries[i] * gain);
    }
    for (size_t head = 0; head < heads.kv; head++) {
        size_t at = (head * reference->length + reference->position) * size;
        double *key = reference->keys[op->kv_layer] + at;
        double *value = reference->cached_values[op->kv_layer] + at;
        head_rotate(reference, op, key, k + head * size, op->weights[1]);
        memcpy(value, v + head * size, size * sizeof *value);
        if (op->rope.normalizes_values)
            reference_normalize(reference, op, value, value, NULL, size);
        head_round(reference, key, size);
        head_round(reference, value, size);
    }
}

/* Two sums run side by side, for speed. A head's size is even. */
static double heads_multiply(const double *query, const double *key, size_t size)
{
    double sums[2] = {0};
    for (size_t i = 0; i < size; i += 2) {
        sums[0] += query[i] * key[i];
        sums[1] += query[i + 1] * key[i + 1];
    }
    return sums[0] + sums[1];
}

static void head_attend(const struct reference *reference, const struct op *op, size_t head)
{
    const struct kv_layer *layer = &reference->program.kv_layers[op->kv_layer];
    size_t size = layer->heads.size;
    uint32_t seen = MIN(reference->position + 1, layer->window);
    size_t kv_head = head * layer->heads.kv / layer->heads.query;
    size_t first = (kv_head * reference->length + reference->position + 1 - seen) * size;
    const double *query = reference->values[op->in[0]] + head * size;
    const double *keys = reference->keys[op->kv_layer] + first;
    const double *values = reference->cached_values[op->kv_layer] + first;
    const float *sinks = reference_vector(reference, op->weights[0]);

    double *scores = reference->scratch;
    double scale = op->scale / sqrt((double)size);
    for (size_t key = 0; key < seen; key++)
        scores[key] = capped(heads_multiply(query, keys + key * size, size) * scale, op->soft_cap);
    scores[seen] = sinks ? sinks[head] : -INFINITY;
    reference_log_softmax(scores, seen + 1);
    double output[TOY_MAX_HEAD_SIZE] = {0};
    for (size_t key = 0; key < seen; key++) {
        double weight = rounded(reference, exp(scores[key]));
        for (size_t i = 0; i < size; i++)
            output[i] += weight * values[key * size + i];
    }
    for (size_t i = 0; i < size; i++)
        reference->values[op->out][head * size + i] = rounded(reference, output[i]);
}

void reference_attend(const struct reference *reference, const struct op *op)
{
    for (size_t head = 0; head < reference->program.kv_layers[op->kv_layer].heads.query; head++)
        head_attend(reference, op, head);
}
