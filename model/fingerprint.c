/* Tells models apart without reading them: by their shape, and a few bytes of every tensor. */
#include "model/fingerprint.h"

#include <stdio.h>
#include <xxhash.h>

#include "model/weights.h"
#include "runtime/integer.h"

enum {
    SAMPLE_BYTES = 512,
};

/* `handle` is a stored_tensor, or NULL. */
static bool samples_hash(const void *handle, uint64_t *hash, struct error *error)
{
    const struct stored_tensor *stored = handle;
    uint64_t bytes = stored ? stored->end - stored->begin : 0;
    size_t size = MIN(bytes, SAMPLE_BYTES);
    *hash = XXH64(&bytes, sizeof bytes, *hash);
    for (uint64_t i = 0; stored && i <= 2; i++) { /* its start, middle and end */
        char sample[SAMPLE_BYTES];
        if (!file_read(&stored->entry->file, sample, stored->begin + (bytes - size) * i / 2, size,
                       error))
            return false;
        *hash = XXH64(sample, size, *hash);
    }
    return true;
}

static bool tensor_hash(const struct tensor *tensor, uint64_t *hash, struct error *error)
{
    const struct quantized *q = &tensor->quantized;
    const uint32_t form[] = {tensor->dtype,    q->packing,     q->group_rows,
                             q->group_columns, q->scale_dtype, q->zero_offset};
    *hash = XXH64(form, sizeof form, *hash);
    if (q->groups)
        *hash = XXH64(q->groups, q->columns * sizeof(int32_t), *hash);
    return samples_hash(tensor->data, hash, error) && samples_hash(q->codes, hash, error) &&
           samples_hash(q->scales, hash, error) && samples_hash(q->zeros, hash, error);
}

bool fingerprint_take(struct fingerprint *print, const struct model_config *config,
                      const struct weight_source *sources, struct error *error)
{
    const struct device_shape *shape = &config->shape;
    *print = (struct fingerprint){0};
    snprintf(print->shape, sizeof print->shape,
             "%s (%u layers of %u, %u and %u heads of %u, MLP %u, %u tokens)", config->architecture,
             shape->layers, shape->hidden, shape->heads, shape->kv_heads, shape->head_size,
             shape->mlp, shape->vocabulary);
    const float numbers[] = {shape->norm_epsilon, shape->score_gain};
    print->settings = XXH64(numbers, sizeof numbers, 0);
    print->settings =
        XXH64(shape->rope_frequencies, shape->head_size / 2 * sizeof(float), print->settings);
    print->settings = XXH64(config->windows, shape->layers * sizeof(uint32_t), print->settings);
    print->settings += config->quantization.keeps_inputs;
    /* Random weights in FP8 show nowhere else: rounds_to_fp8 may be the leader's doing. */
    print->weights = config->quantization.packing;
    for (size_t i = 0; i < weights_of_layer(shape->layers); i++) {
        for (uint32_t part = 0; part < sources[i].part_count; part++) {
            if (!tensor_hash(&sources[i].parts[part], &print->weights, error) ||
                (sources[i].has_bias &&
                 !tensor_hash(&sources[i].biases[part], &print->weights, error)))
                return false;
        }
    }
    return true;
}
