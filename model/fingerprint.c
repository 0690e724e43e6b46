/* Tells models apart without reading them: by their program, and a few bytes of every tensor. */
#include "model/model.h"

#include <stdio.h>
#include <xxhash.h>

#include "model/checkpoint/checkpoint.h"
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
    const struct stored_tensor *stored = tensor->data;
    const struct quantized *q =
        stored && stored->quantized ? stored->quantized : &tensor->quantized;
    const uint32_t form[] = {tensor->dtype,    q->packing,     q->group_rows,
                             q->group_columns, q->scale_dtype, q->zero_offset};
    *hash = XXH64(form, sizeof form, *hash);
    if (q->groups)
        *hash = XXH64(q->groups, q->columns * sizeof(int32_t), *hash);
    return samples_hash(tensor->data, hash, error) && samples_hash(q->codes, hash, error) &&
           samples_hash(q->scales, hash, error) && samples_hash(q->zeros, hash, error);
}

static uint64_t program_hash(const struct program *program)
{
    uint64_t hash = XXH64(program->ops, program->op_count * sizeof *program->ops, 0);
    hash = XXH64(program->values, program->value_count * sizeof *program->values, hash);
    hash = XXH64(program->kv_layers, program->kv_layer_count * sizeof *program->kv_layers, hash);
    return XXH64(program->frequencies, program->frequency_count * sizeof(float), hash);
}

bool model_fingerprint(const struct model *model, struct fingerprint *print, struct error *error)
{
    const struct model_config *config = model_config(model);
    const struct model_shape *shape = &config->shape;
    const struct program *program = model_program(model);
    *print = (struct fingerprint){
        .settings = program_hash(program) + config->quantization.keeps_inputs,
        /* Only this shows that random weights are in FP8. rounds_to_fp8 is not hashed, because it
         * may come from --quantize. */
        .weights = config->quantization.packing,
    };
    if (config->rope.long_frequencies) /* the program has these only at a long context */
        print->settings = XXH64(config->rope.long_frequencies,
                                config->rope.width / 2 * sizeof(float), print->settings);
    snprintf(print->shape, sizeof print->shape,
             "%s (%u layers of %u, %u and %u heads of %u, MLP %u, %u tokens)", config->architecture,
             shape->layers, shape->hidden, shape->heads, shape->kv_heads, shape->head_size,
             shape->mlp, shape->vocabulary);
    for (weight_id i = 0; i < program->weight_count; i++) {
        const struct program_weight *weight = &program->weights[i];
        const struct weight_source *source = &weight->source;
        const bool reading[] = {weight->is_stored_less_one, weight->fused.is_interleaved};
        print->weights = XXH64(reading, sizeof reading, print->weights);
        for (uint32_t part = 0; part < source->part_count; part++) {
            if (!tensor_hash(&source->parts[part], &print->weights, error) ||
                (source->has_bias && !tensor_hash(&source->biases[part], &print->weights, error)))
                return false;
        }
    }
    return true;
}
