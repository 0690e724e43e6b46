/* Counts a program's bytes and flops.
 *
 * A device that maps weights reads them as they are stored. Any other device has its own copy, in
 * which a quantized row has 4 bytes for each of its groups: a scale in FP8, a scale and a zero in 4
 * bits. In MXFP4 it has one byte for each group. */
#include "model/size.h"

#include "model/weights.h"
#include "runtime/integer.h"

enum {
    GROUP_BYTES = 4,
    GPU_INPUT_MULTIPLE = 128, /* a GPU pads the inputs of a quantized matrix to this */
    GPU_SIDE_MULTIPLE = 64,   /* and any other side of a matrix to this */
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

static uint64_t row_bytes(const struct tensor *tensor, bool rounds_to_fp8,
                          const struct device_info *device, bool is_padded)
{
    enum packing packing = tensor->quantized.packing;
    bool is_plain = packing == PACKING_NONE && !rounds_to_fp8;
    uint64_t multiple = is_plain ? GPU_SIDE_MULTIPLE : GPU_INPUT_MULTIPLE;
    uint64_t inputs = is_padded ? round_up(tensor->columns, multiple) : tensor->columns;
    if (rounds_to_fp8)
        return inputs + GROUP_BYTES;
    if (packing == PACKING_NONE) {
        bool is_mapped = device->maps_weights && tensor->data;
        return inputs * dtype_bytes(is_mapped ? tensor->dtype : device->dtype);
    }
    uint64_t groups =
        group_count(tensor) + (inputs - tensor->columns) / tensor->quantized.group_columns;
    return (packing == PACKING_FP8 ? inputs : divide_up(inputs, 2)) +
           (packing == PACKING_MXFP4 ? groups : GROUP_BYTES * groups);
}

/* A GPU pads gates and ups separately. Any other matrix is padded after its last part. */
static uint64_t padding_rows(const struct weight_source *source, uint32_t part)
{
    bool is_apart = source->kind == WEIGHT_GATE_UP;
    uint64_t rows = is_apart ? source->parts[part].rows : weight_outputs(source);
    return is_apart || part + 1 == source->part_count ? round_up(rows, GPU_SIDE_MULTIPLE) - rows
                                                      : 0;
}

static uint64_t source_bytes(const struct weight_source *source, const struct device_info *device,
                             bool is_padded)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < source->part_count; i++) {
        const struct tensor *part = &source->parts[i];
        uint64_t rows = part->rows + (is_padded ? padding_rows(source, i) : 0);
        bytes += rows * row_bytes(part, source->rounds_to_fp8, device, is_padded);
        if (source->has_bias)
            bytes += row_bytes(&source->biases[i], false, device, false);
    }
    return bytes;
}

uint64_t weight_bytes(const struct weight_source *source, const struct device_info *device)
{
    return source_bytes(source, device, !device->maps_weights && source->kind != WEIGHT_VECTOR);
}

static uint64_t source_parameters(const struct weight_source *source)
{
    return (uint64_t)weight_outputs(source) * (source->parts[0].columns + source->has_bias);
}

/* For a large matmul, a GPU first unpacks a merged matrix into 16 bits, unless it multiplies in
 * FP8. It never unpacks an expert. */
static uint64_t scratch_bytes(const struct weight_source *source, const struct device_info *device)
{
    bool is_unpacked = false;
    for (uint32_t i = 0; i < source->part_count; i++) {
        const struct quantized *quantized = &source->parts[i].quantized;
        is_unpacked |= packing_is_4_bit(quantized->packing) || quantized->keeps_inputs;
    }
    if (!is_unpacked || source->is_expert || device->maps_weights)
        return 0;
    return weight_outputs(source) * round_up(source->parts[0].columns, GPU_INPUT_MULTIPLE) *
           dtype_bytes(DTYPE_FLOAT16);
}

/* Adds what one token reads for an operation. Experts may differ in format, so a pick counts as
 * the mean of them. The bytes of all the experts are added to expert_bytes. */
static void step_add(struct model_size *total, const struct program *program, const struct op *op,
                     const struct device_info *device)
{
    uint32_t experts = op_is_routed(op) ? op->routing.experts : 0;
    if (experts > 0) {
        uint64_t bytes = 0;
        for (uint32_t expert = 0; expert < experts; expert++)
            bytes += source_bytes(program_source(program, op->weights[0] + expert), device, false);
        total->expert_bytes += bytes;
        total->step_bytes += bytes * op->routing.picks / experts;
        total->step_parameters +=
            op->routing.picks * source_parameters(program_source(program, op->weights[0]));
        return;
    }
    for (int i = 0; op->kind != OP_EMBED && i < OP_WEIGHTS; i++) {
        if (op->weights[i] == NO_WEIGHT)
            continue;
        total->step_parameters += source_parameters(program_source(program, op->weights[i]));
        total->step_bytes += source_bytes(program_source(program, op->weights[i]), device, false);
    }
}

struct model_size model_size(const struct model *model, const struct device_info *device)
{
    const struct program *program = model_program(model);
    bool can_round = model_packing(model) == PACKING_NONE;
    struct model_size total = {0};
    for (weight_id i = 0; i < program->weight_count; i++) {
        struct weight_source source = *program_source(program, i);
        total.parameters += source_parameters(&source);
        total.bytes += weight_bytes(&source, device);
        total.scratch_bytes = MAX(total.scratch_bytes, scratch_bytes(&source, device));
        source.rounds_to_fp8 |= can_round && weight_is_layer_matrix(&program->weights[i]);
        total.rounded_bytes += weight_bytes(&source, device);
    }
    uint64_t experts = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        step_add(&total, program, op, device);
        if (op->kind == OP_ROUTE)
            experts += op->routing.experts;
    }
    total.expert_bytes /= MAX(experts, 1);
    return total;
}

struct model_flops model_flops(const struct model *model)
{
    const struct program *program = model_program(model);
    struct model_flops flops = {0};
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_ATTEND) { /* with a key, and with its value */
            flops.attention +=
                2 * ((uint64_t)program->values[op->in[0]].width + program->values[op->out].width);
        } else if (op->kind == OP_LINEAR || op->kind == OP_ROUTE) {
            const struct program_weight *weight = &program->weights[op->weights[0]];
            uint64_t picks = op_is_routed(op) ? op->routing.picks : 1;
            *(weight->layer == NO_LAYER ? &flops.logits : &flops.token) +=
                2 * picks * weight_outputs(&weight->source) * weight->source.parts[0].columns;
        }
    }
    return flops;
}
