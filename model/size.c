/* A device that maps weights reads them as they are stored. Any other has its own copy, in which a
 * quantized row has 4 bytes for each of its groups: a scale in FP8, a scale and a zero in 4 bits.
 */
#include "model/size.h"

#include "runtime/integer.h"

enum {
    GROUP_BYTES = 4,
};

/* Those that a shard has columns of. */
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

/* For a large product, a GPU first unpacks a merged matrix into 16 bits, unless it multiplies in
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

void source_size_add(struct model_size *size, const struct weight_source *source,
                     const struct device_info *device)
{
    size->scratch_bytes = MAX(size->scratch_bytes, scratch_bytes(source, device));
    for (uint32_t i = 0; i < source->part_count; i++) {
        const struct tensor *part = &source->parts[i];
        size->parameters += (uint64_t)part->rows * part->columns;
        size->bytes += tensor_bytes(part, source->rounds_to_fp8, device);
        if (!source->has_bias)
            continue;
        size->parameters += source->biases[i].columns;
        size->bytes += tensor_bytes(&source->biases[i], false, device);
    }
}
