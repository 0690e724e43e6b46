/* A weight as a device receives it: tensors in host memory, in the format of the checkpoint. */
#pragma once

#include "kernels/dtype.h"
#include "kernels/quantized.h"
#include "kernels/range.h"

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

/* The rows and columns of a quantized matrix that cover a tensor in whole words of codes, and where
 * their codes lie: in the same range of bytes of each of some lines of the stored array. With no
 * gaps between those lines, they are the codes of a matrix of just these rows and columns. */
struct code_rectangle {
    struct range rows;
    struct range columns;
    size_t line_bytes;
    struct range lines;
    struct range bytes;
};

static inline struct range range_of_whole_words(struct range codes, uint32_t limit)
{
    uint32_t first = codes.first / CODES_PER_WORD * CODES_PER_WORD;
    uint32_t end =
        (codes.first + codes.count + CODES_PER_WORD - 1) / CODES_PER_WORD * CODES_PER_WORD;
    return (struct range){first, (end < limit ? end : limit) - first};
}

static inline struct code_rectangle tensor_code_rectangle(const struct tensor *tensor)
{
    const struct quantized *q = &tensor->quantized;
    const uint32_t word = sizeof(uint32_t);
    struct range rows = {tensor_first_row(tensor), tensor->rows};
    struct range columns = {tensor_first_column(tensor), tensor->columns};
    if (q->packing == PACKING_FP8)
        return (struct code_rectangle){rows, columns, q->columns, rows, columns};
    if (q->packing == PACKING_AWQ) {
        rows = range_of_whole_words(rows, q->rows);
        return (struct code_rectangle){rows, columns, q->rows / 2, columns,
                                       .bytes = {rows.first / 2, rows.count / 2}};
    }
    columns = range_of_whole_words(columns, q->columns);
    if (q->packing == PACKING_GPTQ)
        return (struct code_rectangle){
            rows, columns, (size_t)q->rows * word,
            .lines = {columns.first / CODES_PER_WORD, columns.count / CODES_PER_WORD},
            .bytes = {rows.first * word, rows.count * word}};
    return (struct code_rectangle){rows, columns, q->columns / 2, rows,
                                   .bytes = {columns.first / 2, columns.count / 2}};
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
