/* Counts a program's bytes and flops.
 *
 * A device that maps weights reads them as they are stored. Any other device has its own copy, in
 * which a quantized row has 4 bytes for each of its groups: a scale in FP8, a scale and a zero in 4
 * bits. */
#include "model/size.h"

#include "model/weights.h"
#include "runtime/integer.h"

enum {
    GROUP_BYTES = 4,
};

/* The number of quantization groups in which a shard has columns. */
static uint64_t group_count(const struct tensor *tensor)
{
    const struct quantized *quantized = &tensor->quantized;
    if (quantized->groups)
        return quantized_group_count(quantized);
    uint32_t first = tensor_first_column(tensor);
    return divide_up(first + tensor->columns, quantized->group_columns) -
           first / quantized->group_columns;
}

static uint64_t tensor_bytes(const struct tensor *tensor, bool rounds_to_fp8,
                             const struct device_info *device)
{
    uint64_t rows = tensor->rows;
    if (rounds_to_fp8)
        return rows * (tensor->columns + GROUP_BYTES);
    if (tensor->quantized.packing == PACKING_FP8)
        return rows * (tensor->columns + GROUP_BYTES * group_count(tensor));
    if (packing_is_4_bit(tensor->quantized.packing))
        return rows * (divide_up(tensor->columns, 2) + GROUP_BYTES * group_count(tensor));
    bool is_mapped = device->maps_weights && tensor->data;
    return rows * tensor->columns * dtype_bytes(is_mapped ? tensor->dtype : device->dtype);
}

/* For a large matmul, a GPU first unpacks a merged matrix into 16 bits, unless it multiplies in
 * FP8. */
static uint64_t scratch_bytes(const struct weight_source *source, const struct device_info *device)
{
    uint64_t elements = 0;
    bool is_unpacked = false;
    for (uint32_t i = 0; i < source->part_count; i++) {
        elements += (uint64_t)source->parts[i].rows * source->parts[i].columns;
        const struct quantized *quantized = &source->parts[i].quantized;
        is_unpacked |= packing_is_4_bit(quantized->packing) || quantized->keeps_inputs;
    }
    return is_unpacked && !device->maps_weights ? elements * dtype_bytes(DTYPE_FLOAT16) : 0;
}

struct model_size weight_size(const struct weight_source *source, const struct device_info *device)
{
    struct model_size size = {.scratch_bytes = scratch_bytes(source, device)};
    for (uint32_t i = 0; i < source->part_count; i++) {
        const struct tensor *part = &source->parts[i];
        size.parameters += (uint64_t)part->rows * part->columns;
        size.bytes += tensor_bytes(part, source->rounds_to_fp8, device);
        if (!source->has_bias)
            continue;
        size.parameters += source->biases[i].columns;
        size.bytes += tensor_bytes(&source->biases[i], false, device);
    }
    return size;
}

struct model_size model_size(const struct model *model, const struct device_info *device)
{
    const struct program *program = model_program(model);
    bool can_round = model_packing(model) == PACKING_NONE;
    struct model_size total = {0};
    for (weight_id i = 0; i < program->weight_count; i++) {
        struct weight_source source = *program_source(program, i);
        struct model_size size = weight_size(&source, device);
        total.parameters += size.parameters;
        total.bytes += size.bytes;
        total.scratch_bytes = MAX(total.scratch_bytes, size.scratch_bytes);
        source.rounds_to_fp8 |= can_round && weight_is_layer_matrix(&program->weights[i]);
        total.rounded_bytes += weight_size(&source, device).bytes;
    }
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        for (int i = 0; op->kind != OP_EMBED && i < OP_WEIGHTS && op->weights[i] != NO_WEIGHT;
             i++) {
            struct model_size size = weight_size(program_source(program, op->weights[i]), device);
            total.step_parameters += size.parameters;
            total.step_bytes += size.bytes;
        }
    }
    return total;
}

struct model_flops model_flops(const struct model *model)
{
    const struct program *program = model_program(model);
    struct model_flops flops = {0};
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_LINEAR && op->kind != OP_ATTEND)
            continue;
        uint64_t inputs = program->values[op->in[0]].width;
        uint64_t outputs = program->values[op->out].width;
        if (op->kind == OP_ATTEND)
            flops.attention += 2 * (inputs + outputs); /* with a key, and with its value */
        else if (program->weights[op->weights[0]].layer == NO_LAYER)
            flops.logits += 2 * inputs * outputs;
        else
            flops.token += 2 * inputs * outputs;
    }
    return flops;
}
