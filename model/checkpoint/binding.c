/* A part of a fused tensor becomes a shard of it: a range of its rows. That suits every format,
 * even where a block of FP8 spans two parts. Interleaved parts are left for the reader to separate,
 * and are described as they will be after that. */
#include "model/checkpoint/binding.h"

#include "model/checkpoint/matrix.h"

static bool vector_get(struct tensor *vector, struct module module, const char *role,
                       struct error *error)
{
    return module_get(module, role, ELEMENT_FLOAT, (struct extent){.columns = vector->columns},
                      vector, error);
}

static bool parts_find(struct program_weight *weight, const struct checkpoint *checkpoint,
                       const struct quantization *quantization, struct error *error)
{
    struct weight_source *source = &weight->source;
    struct matrix_options options = {quantization, .is_expert = source->is_expert};
    for (uint32_t i = 0; i < source->part_count; i++) {
        struct module module = {checkpoint, .name = weight->modules[i]};
        if (!matrix_get(&source->parts[i], module, options, error) ||
            (source->has_bias && !vector_get(&source->biases[i], module, "bias", error)))
            return false;
    }
    if (source->kind != WEIGHT_ROUTER || source->parts[0].quantized.packing == PACKING_NONE)
        return true;
    return matrix_dequantize(&source->parts[0], checkpoint->snapshot->arena, error);
}

static bool fused_find(struct program_weight *weight, struct module module,
                       const struct quantization *quantization, struct error *error)
{
    struct weight_source *source = &weight->source;
    bool is_interleaved = weight->fused.is_interleaved;
    struct matrix_options options = {quantization, source->is_expert, is_interleaved};
    struct tensor matrix = {.rows = weight_outputs(source), .columns = source->parts[0].columns};
    struct tensor bias = {.rows = 1, .columns = matrix.rows};
    if (!matrix_get(&matrix, module, options, error) ||
        (source->has_bias && !vector_get(&bias, module, "bias", error)))
        return false;
    for (uint32_t i = 0; i < source->part_count; i++) {
        matrix.rows = bias.columns = source->parts[i].rows;
        if (is_interleaved && matrix.quantized.packing != PACKING_NONE)
            matrix.quantized.rows = matrix.rows;
        source->parts[i] = matrix;
        if (source->has_bias)
            source->biases[i] = bias;
        if (!is_interleaved) {
            matrix.first += (uint64_t)matrix.rows * matrix.columns;
            bias.first += matrix.rows;
            bias.stride = weight_outputs(source);
        }
    }
    return true;
}

bool binding_find(struct program_weight *weight, const struct checkpoint *checkpoint,
                  const struct quantization *quantization, struct error *error)
{
    struct module apart = {checkpoint, weight->modules[0], .is_parameter = weight->is_parameter};
    if (weight->source.kind == WEIGHT_VECTOR)
        return vector_get(&weight->source.parts[0], apart, "weight", error);
    if (!weight->fused.module)
        return parts_find(weight, checkpoint, quantization, error);

    struct module fused = {checkpoint, weight->fused.module, .experts = weight->fused.experts,
                           .expert = weight->fused.expert};
    fused.is_parameter = !matrix_is_stored(fused);
    if (matrix_is_stored(fused))
        return fused_find(weight, fused, quantization, error);
    if (!matrix_is_stored(apart))
        return error_set(error, TROUPE_CORRUPT,
                         "%.400s has neither %s nor %s, one of which config.json implies. Take all "
                         "the files from the same model",
                         checkpoint->folder, fused.name, apart.name);
    weight->fused = (struct fused_tensor){0};
    return parts_find(weight, checkpoint, quantization, error);
}
