/* A weight as a device receives it: tensors in host memory, in the format of the checkpoint. */
#pragma once

#include "kernels/dtype.h"
#include "kernels/quantized.h"

enum {
    WEIGHT_MAX_PARTS = 3,
};

/* A row-major matrix at any alignment. A vector is a matrix of one row. It has one of three forms:
 * - Plain: `data` points at its first element.
 * - Quantized: it is a part of `quantized`, and only the codes of that part may be read. `dtype` is
 *   the type of the model's other matrices.
 * - Random: the device makes element i as center + spread * draw_signed(seed, first + i), where i
 *   advances by the stride from row to row.
 * Its bytes last until weight_load returns. On a device with `maps_weights`, the bytes of a plain
 * matrix that is not rounded to FP8 last until the device closes. */
struct tensor {
    const void *data;
    enum dtype dtype;
    uint32_t rows;
    uint32_t columns;
    uint64_t seed;
    float center;
    float spread;
    /* For a shard: the columns of the whole matrix, and the index there of the first element. */
    uint32_t stride;
    uint64_t first;
    struct quantized quantized; /* zeroed for the other forms */
};

static inline uint32_t tensor_stride(const struct tensor *tensor)
{
    return tensor->stride ? tensor->stride : tensor->columns;
}

static inline uint32_t tensor_first_row(const struct tensor *tensor)
{
    return (uint32_t)(tensor->first / tensor_stride(tensor));
}

static inline uint32_t tensor_first_column(const struct tensor *tensor)
{
    return (uint32_t)(tensor->first % tensor_stride(tensor));
}

enum weight_kind {
    WEIGHT_VECTOR,
    WEIGHT_MATRIX,  /* [outputs][inputs]; the outputs of several parts follow each other */
    WEIGHT_GATE_UP, /* a matrix of two equal parts, whose outputs go to OP_GATE */
    WEIGHT_ROUTER,  /* a matrix of one part for OP_ROUTE, which reaches the device unquantized */
};

/* The tensors of one weight, which the device may merge and lay out as it likes. The parts may
 * differ in format. An embedding table is never quantized. */
struct weight_source {
    enum weight_kind kind;
    uint32_t part_count;
    bool has_bias;
    bool is_expert;     /* a matrix whose inputs are never rounded to FP8 */
    bool rounds_to_fp8; /* the parts are plain, and the device rounds them with a scale per row */
    struct tensor parts[WEIGHT_MAX_PARTS];
    struct tensor biases[WEIGHT_MAX_PARTS];
};

static inline uint32_t weight_outputs(const struct weight_source *source)
{
    uint32_t outputs = 0;
    for (uint32_t part = 0; part < source->part_count; part++)
        outputs += source->parts[part].rows;
    return outputs;
}
