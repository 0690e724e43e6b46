/* Tells models apart without reading them: by their shape, and a few bytes of every tensor. */
#include "model/fingerprint.h"

#include <stdio.h>
#include <xxhash.h>

#include "model/weights.h"
#include "runtime/integer.h"

enum {
    SAMPLE_BYTES = 512,
};

static uint64_t samples_hash(const void *data, size_t bytes, uint64_t hash)
{
    size_t size = MIN(bytes, SAMPLE_BYTES);
    hash = XXH64(&bytes, sizeof bytes, hash);
    for (size_t i = 0; data && i <= 2; i++) /* its start, middle and end */
        hash = XXH64((const char *)data + (bytes - size) * i / 2, size, hash);
    return hash;
}

static uint64_t quantized_hash(const struct quantized *q, uint64_t hash)
{
    const uint32_t form[] = {q->packing, q->group_rows, q->group_columns, q->scale_dtype,
                             q->zero_offset};
    size_t codes = (size_t)q->rows * q->columns;
    size_t scales = quantized_scale_count(q);
    hash = XXH64(form, sizeof form, hash);
    hash = samples_hash(q->codes, packing_is_4_bit(q->packing) ? codes / 2 : codes, hash);
    hash = samples_hash(q->scales, scales * dtype_bytes(q->scale_dtype), hash);
    hash = samples_hash(q->zeros, scales / 2, hash);
    return samples_hash(q->groups, q->columns * sizeof(int32_t), hash);
}

static uint64_t tensor_hash(const struct tensor *tensor, uint64_t hash)
{
    size_t bytes = (size_t)tensor->rows * tensor->columns * dtype_bytes(tensor->dtype);
    hash = samples_hash(tensor->data, bytes, hash + tensor->dtype);
    bool is_plain = tensor->quantized.packing == PACKING_NONE;
    return is_plain ? hash : quantized_hash(&tensor->quantized, hash);
}

struct fingerprint fingerprint_of(const struct model_config *config,
                                  const struct weight_source *sources)
{
    const struct device_shape *shape = &config->shape;
    struct fingerprint print = {0};
    snprintf(print.shape, sizeof print.shape,
             "%s (%u layers of %u, %u and %u heads of %u, MLP %u, %u tokens)", config->architecture,
             shape->layers, shape->hidden, shape->heads, shape->kv_heads, shape->head_size,
             shape->mlp, shape->vocabulary);
    const float numbers[] = {shape->norm_epsilon, shape->score_gain};
    print.settings = XXH64(numbers, sizeof numbers, 0);
    print.settings =
        XXH64(shape->rope_frequencies, shape->head_size / 2 * sizeof(float), print.settings);
    print.settings = XXH64(config->windows, shape->layers * sizeof(uint32_t), print.settings);
    /* Random weights in FP8 show nowhere else: rounds_to_fp8 may be the leader's doing. */
    print.weights = config->quantization.packing;
    for (size_t i = 0; i < weights_of_layer(shape->layers); i++) {
        for (uint32_t part = 0; part < sources[i].part_count; part++) {
            print.weights = tensor_hash(&sources[i].parts[part], print.weights);
            if (sources[i].has_bias)
                print.weights = tensor_hash(&sources[i].biases[part], print.weights);
        }
    }
    return print;
}
