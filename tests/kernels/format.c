/* Writes quantized matrices as checkpoints lay them out, with none of the readers' code. Every
 * scale and zero is drawn by itself, so that a neighbour's is never as good as the right one. */
#include "tests/kernels/format.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "runtime/integer.h"

enum {
    SHARD_FIRST_ROW = 45,
    SHARD_FIRST_COLUMN = 77,
    SHARD_MARGIN = 24, /* rows and columns after it */
};

#define FP8_TENSOR                                                            \
    {                                                                         \
        PACKING_FP8, FORMAT_WHOLE, FORMAT_WHOLE, .scale_dtype = DTYPE_FLOAT32 \
    }
#define FP8_CHANNEL                                                 \
    {                                                               \
        PACKING_FP8, 1, FORMAT_WHOLE, .scale_dtype = DTYPE_BFLOAT16 \
    }
#define FP8_BLOCKS                                          \
    {                                                       \
        PACKING_FP8, 128, 128, .scale_dtype = DTYPE_FLOAT32 \
    }
#define AWQ(group)                                          \
    {                                                       \
        PACKING_AWQ, 1, group, .scale_dtype = DTYPE_FLOAT16 \
    }
#define GPTQ(group, order, zero_offset)                                  \
    {                                                                    \
        PACKING_GPTQ, 1, group, DTYPE_FLOAT16, order, zero_offset, false \
    }
#define INT4(group, order, is_symmetric)                               \
    {                                                                  \
        PACKING_INT4, 1, group, DTYPE_BFLOAT16, order, 0, is_symmetric \
    }
#define MXFP4                                 \
    {                                         \
        PACKING_MXFP4, 1, .group_columns = 32 \
    }

const struct toy_format toy_formats[] = {
    {"FP8 per tensor", FORMAT_FP8, .parts = {FP8_TENSOR}},
    {"FP8 per channel", FORMAT_FP8, .parts = {FP8_CHANNEL}},
    {"FP8 in blocks", FORMAT_FP8, .parts = {FP8_BLOCKS}},
    {"FP8 in blocks, a shard", FORMAT_FP8, {FP8_BLOCKS}, .is_shard = true},
    {"rounded to FP8, a shard", FORMAT_ROUNDED, .is_shard = true},
    {"rounded to FP8, random", FORMAT_ROUNDED, .is_shard = true, .is_random = true},
    {"AWQ by 128", FORMAT_AWQ, .parts = {AWQ(128)}},
    {"AWQ by 64, a shard", FORMAT_AWQ, {AWQ(64)}, .is_shard = true},
    {"AWQ by 128, random", FORMAT_AWQ, {AWQ(128)}, .is_shard = true, .is_random = true},
    {"GPTQ by 32", FORMAT_GPTQ, .parts = {GPTQ(32, 0, 1)}},
    {"GPTQ by 128, a shard", FORMAT_GPTQ, {GPTQ(128, 0, 0)}, .is_shard = true},
    {"GPTQ by whole rows", FORMAT_GPTQ, .parts = {GPTQ(FORMAT_WHOLE, 0, 1)}},
    {"GPTQ by 128 in activation order", FORMAT_GPTQ, .parts = {GPTQ(128, 1, 1)}},
    {"GPTQ by 32 in activation order, a shard", FORMAT_GPTQ, {GPTQ(32, 1, 0)}, .is_shard = true},
    {"mixed formats", FORMAT_MIXED, .parts = {FP8_CHANNEL, AWQ(32), {.packing = PACKING_NONE}}},
    {"mixed FP8 groups", FORMAT_MIXED, .parts = {FP8_BLOCKS, FP8_CHANNEL, FP8_TENSOR}},
    {"mixed orders", FORMAT_MIXED, .parts = {GPTQ(32, 1, 1), GPTQ(32, 2, 1), GPTQ(32, 0, 1)}},
    {"FP8 weights alone, per channel", FORMAT_FP8_WEIGHTS, .parts = {FP8_CHANNEL}},
    {"FP8 weights alone, in blocks, a shard", FORMAT_FP8_WEIGHTS, {FP8_BLOCKS}, .is_shard = true},
    {"INT4 by 32, symmetric", FORMAT_INT4, .parts = {INT4(32, 0, true)}},
    {"INT4 by 128 with zeros, in activation order, a shard",
     FORMAT_INT4,
     {INT4(128, 1, false)},
     .is_shard = true},
};
const size_t toy_format_count = COUNT_OF(toy_formats);

const struct toy_format toy_expert_formats[] = {
    {"MXFP4", FORMAT_MXFP4, .parts = {MXFP4}},
    {"MXFP4, a shard", FORMAT_MXFP4, {MXFP4}, .is_shard = true},
    {"MXFP4, random", FORMAT_MXFP4, {MXFP4}, .is_shard = true, .is_random = true},
    {"plain, a shard", FORMAT_PLAIN, .is_shard = true},
    {"plain, random", FORMAT_PLAIN, .is_shard = true, .is_random = true},
};
const size_t toy_expert_format_count = COUNT_OF(toy_expert_formats);

struct toy_design format_design(const struct toy_format *format)
{
    size_t index = format - toy_formats;
    return (struct toy_design){
        format->name,
        40,
        1,
        1,
        64,
        136,
        72,
        DTYPE_FLOAT16,
        11,
        300,
        .qkv_bias = index % 2,
        .other_biases = index % 3 == 0,
        .format = format,
        .score_gain = 0.25F, /* with one head, a sharp softmax makes a few errors huge */
    };
}

/* A whole quantized matrix while it is being written. */
struct writer {
    struct quantized matrix;
    uint32_t group_count;
    bool is_symmetric;
    uint8_t *codes;
    uint8_t *zeros;
    uint8_t *scales;
    uint8_t *groups;
};

/* What some rows and a group of columns share. */
struct block {
    float scale;
    uint32_t zero;
    float code_spread; /* in FP8 */
};

/* The matrix's arrays lie in one allocation, at odd addresses. */
static char *writer_allocate(struct writer *writer)
{
    size_t codes = (size_t)writer->matrix.rows * writer->matrix.columns;
    size_t blocks = (size_t)writer->matrix.rows * writer->group_count;
    uint8_t *storage = calloc(1 + codes + blocks + (blocks + writer->matrix.columns) * 4, 1);
    cr_assert(storage);
    writer->codes = storage + 1;
    writer->zeros = writer->codes + codes;
    writer->scales = writer->zeros + blocks;
    writer->groups = writer->scales + blocks * 4;
    return (char *)storage;
}

/* Returns each column's group, for the caller to free. */
static uint32_t *groups_write(struct writer *writer, uint32_t order)
{
    uint32_t *groups = calloc(writer->matrix.columns, sizeof *groups);
    cr_assert(groups);
    for (uint32_t i = 0; i < writer->matrix.columns; i++) {
        uint32_t other = order ? draw_bits(order, i) % (i + 1) : i;
        groups[i] = groups[other];
        groups[other] = i / writer->matrix.group_columns;
    }
    memcpy(writer->groups, groups, writer->matrix.columns * sizeof *groups);
    return groups;
}

/* Every format keeps eight neighbours in a little-endian 32-bit word. */
static void nibble_write(const struct writer *writer, uint8_t *words, size_t word, uint32_t index,
                         uint32_t nibble)
{
    static const uint32_t awq_places[] = {0, 4, 1, 5, 2, 6, 3, 7};
    uint32_t place = writer->matrix.packing == PACKING_AWQ ? awq_places[index] : index;
    words[4 * word + place / 2] |= nibble << 4 * (place % 2);
}

static size_t scale_index(const struct writer *writer, uint32_t row, uint32_t group)
{
    const struct quantized *matrix = &writer->matrix;
    if (matrix->packing == PACKING_AWQ || matrix->packing == PACKING_GPTQ)
        return (size_t)group * matrix->rows + row;
    return (size_t)(row / matrix->group_rows) * writer->group_count + group;
}

/* One block in eight is unusual: in FP8 it has only the smallest codes, subnormals among them, and
 * in 4 bits any zero. If most zeros were off centre, all outputs would follow the sum of the
 * inputs, and the few tokens with a large sum would set the tolerance for the rest. */
static struct block block_write(const struct writer *writer, uint32_t row, uint32_t group)
{
    const struct quantized *matrix = &writer->matrix;
    size_t at = scale_index(writer, row, group);
    uint64_t bits = draw_bits(~matrix->seed, at);
    if (matrix->packing == PACKING_MXFP4) {
        int exponent = ilogbf(matrix->spread / 8) + (int)(bits % 3);
        writer->scales[at] = 127 + exponent;
        return (struct block){.scale = ldexpf(1, exponent)};
    }
    struct block block = {.zero = bits % 8 ? 6 + bits / 8 % 4 : bits / 8 % 16,
                          .code_spread = bits % 8 ? FP8_MAX : 0x1p-5F};
    float scale = matrix->spread * (1 + draw_signed(~matrix->seed, at) / 2);
    scale /= matrix->packing == PACKING_FP8 ? block.code_spread : 11;
    block.scale = number_write(writer->scales, at, scale, matrix->scale_dtype);
    if (writer->is_symmetric)
        block.zero = 8;
    else if (matrix->packing == PACKING_INT4)
        nibble_write(writer, writer->zeros, (size_t)(row / 8) * writer->group_count + group,
                     row % 8, block.zero);
    else if (matrix->packing != PACKING_FP8)
        nibble_write(writer, writer->zeros, at / 8, at % 8, block.zero);
    return block;
}

/* Returns the weight that the code stands for. */
static float code_write(const struct writer *writer, size_t row, size_t column, struct block block)
{
    const struct quantized *matrix = &writer->matrix;
    size_t at = row * matrix->columns + column;
    if (matrix->packing == PACKING_FP8) {
        writer->codes[at] = fp8_round(draw_signed(matrix->seed, at) * block.code_spread);
        return fp8_value(writer->codes[at]) * block.scale;
    }
    uint32_t code = draw_bits(matrix->seed, at) % 16;
    if (matrix->packing == PACKING_AWQ)
        nibble_write(writer, writer->codes, column * (matrix->rows / 8) + row / 8, row % 8, code);
    else if (matrix->packing == PACKING_GPTQ)
        nibble_write(writer, writer->codes, column / 8 * matrix->rows + row, column % 8, code);
    else
        nibble_write(writer, writer->codes, at / 8, at % 8, code);
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    if (matrix->packing == PACKING_MXFP4)
        return (code < 8 ? e2m1[code] : -e2m1[code - 8]) * block.scale;
    return ((float)code - (float)block.zero) * block.scale;
}

/* Subtracts the offset from a whole word at once, so a zero of 0 borrows from its neighbour. */
static void zeros_offset(const struct writer *writer)
{
    for (size_t i = 0; i < (size_t)writer->matrix.rows / 8 * writer->group_count; i++) {
        uint32_t word;
        memcpy(&word, writer->zeros + i * sizeof word, sizeof word);
        word -= writer->matrix.zero_offset * 0x11111111;
        memcpy(writer->zeros + i * sizeof word, &word, sizeof word);
    }
}

/* Returns the whole matrix's weights, for the caller to free. */
static float *matrix_write(struct writer *writer, uint32_t order)
{
    const struct quantized *matrix = &writer->matrix;
    uint32_t *groups = groups_write(writer, order);
    struct block *blocks = calloc(writer->group_count, sizeof *blocks);
    float *values = calloc((size_t)matrix->rows * matrix->columns, sizeof *values);
    cr_assert(blocks && values);
    for (size_t row = 0; row < matrix->rows; row++) {
        for (uint32_t group = 0; group < writer->group_count; group++)
            blocks[group] = block_write(writer, row, group);
        for (size_t i = 0; i < matrix->columns; i++)
            values[row * matrix->columns + i] = code_write(writer, row, i, blocks[groups[i]]);
    }
    zeros_offset(writer);
    free(blocks);
    free(groups);
    return values;
}

/* Only the device's own definition can say what a random matrix holds. */
static float *matrix_draw(const struct quantized *matrix)
{
    float *values = calloc((size_t)matrix->rows * matrix->columns, sizeof *values);
    cr_assert(values);
    for (size_t row = 0; row < matrix->rows; row++) {
        for (size_t i = 0; i < matrix->columns; i++)
            values[row * matrix->columns + i] = quantized_weight(matrix, row, i);
    }
    return values;
}

static struct toy_tensor quantized_new(struct tensor whole, struct part_format format,
                                       bool is_random)
{
    struct quantized matrix = {
        .packing = format.packing,
        .rows = whole.rows,
        .columns = whole.columns,
        .group_rows = format.group_rows ? format.group_rows : whole.rows,
        .group_columns = format.group_columns ? format.group_columns : whole.columns,
        .scale_dtype = format.scale_dtype,
        .zero_offset = format.zero_offset,
        .seed = whole.seed,
        .spread = whole.spread,
    };
    struct toy_tensor made = {.tensor = {.dtype = whole.dtype}};
    if (is_random) {
        made.values = matrix_draw(&matrix);
    } else {
        struct writer writer = {matrix,
                                .group_count = divide_up(whole.columns, matrix.group_columns),
                                .is_symmetric = format.is_symmetric};
        made.storage = writer_allocate(&writer);
        made.values = matrix_write(&writer, format.order);
        matrix.codes = writer.codes;
        bool has_zeros = format.packing != PACKING_FP8 && format.packing != PACKING_MXFP4 &&
                         !format.is_symmetric;
        matrix.zeros = has_zeros ? writer.zeros : NULL;
        matrix.scales = writer.scales;
        matrix.groups = format.order ? writer.groups : NULL;
    }
    made.tensor.quantized = matrix;
    return made;
}

/* Replaces `part` with one of its shape, which is cut from a matrix that the format can hold. */
static void part_replace(const struct toy *toy, struct toy_tensor *part,
                         const struct toy_format *format, struct part_format part_format)
{
    struct tensor old = part->tensor;
    size_t first_row = format->is_shard ? SHARD_FIRST_ROW : 0;
    size_t first_column = format->is_shard ? SHARD_FIRST_COLUMN : 0;
    uint32_t margin = format->is_shard ? SHARD_MARGIN : 0;
    uint32_t multiple = packing_is_4_bit(part_format.packing) ? 8 : 1;
    uint32_t column_multiple = part_format.packing == PACKING_MXFP4 ? 32 : multiple;
    struct tensor whole = {
        .dtype = old.dtype,
        .rows = round_up(first_row + old.rows + margin, multiple),
        .columns = round_up(first_column + old.columns + margin, column_multiple),
        .seed = old.seed,
        .spread = old.spread,
    };
    toy_tensor_free(part);
    struct toy exact = *toy; /* a device rounds to FP8 from what is stored */
    exact.held = DTYPE_FLOAT32;
    if (part_format.packing == PACKING_NONE)
        *part = toy_tensor_new(&exact, whole, format->is_random ? TOY_RANDOM : TOY_STORED);
    else
        *part = quantized_new(whole, part_format, format->is_random);

    struct tensor *tensor = &part->tensor;
    tensor->quantized.keeps_inputs = format->family == FORMAT_FP8_WEIGHTS;
    tensor->rows = old.rows;
    tensor->columns = old.columns;
    tensor->stride = whole.columns;
    tensor->first = first_row * whole.columns + first_column;
    if (tensor->data)
        tensor->data = (const char *)tensor->data + tensor->first * dtype_bytes(tensor->dtype);
    for (size_t row = 0; row < old.rows; row++) {
        memmove(part->values + row * old.columns,
                part->values + tensor->first + row * whole.columns, old.columns * sizeof(float));
    }
}

float format_fp8_row_scale(const float *values, uint32_t count)
{
    float largest = 0;
    for (uint32_t i = 0; i < count; i++)
        largest = MAX(largest, fabsf(values[i]));
    uint32_t best = 0;
    double costs[FP8_FITS];
    for (uint32_t fit = 0; fit < FP8_FITS; fit++) {
        float inverse = 1 / fp8_fit_scale(largest, fit);
        uint64_t squared_errors = 0;
        for (uint32_t i = 0; i < count; i++)
            squared_errors += fp8_squared_error(values[i] * inverse);
        costs[fit] = fp8_fit_cost(squared_errors, fit);
        if (costs[fit] < costs[best])
            best = fit;
    }
    return fp8_fit_scale(largest, best);
}

static void row_round_to_fp8(float *values, uint32_t count)
{
    float scale = format_fp8_row_scale(values, count);
    for (uint32_t i = 0; i < count; i++)
        values[i] = fp8_value(fp8_round(values[i] * (1 / scale))) * scale;
}

void format_apply(const struct toy_format *format, struct toy *toy, uint32_t index)
{
    struct toy_weight *weight = &toy->weights[index];
    bool is_mixed = format->family == FORMAT_MIXED && weight->part_count > 1;
    weight->rounds_to_fp8 = format->family == FORMAT_ROUNDED;
    bool is_stored_fp8 = !is_mixed && format->parts[0].packing == PACKING_FP8;
    weight->is_fp8 = (weight->rounds_to_fp8 || is_stored_fp8) &&
                     format->family != FORMAT_FP8_WEIGHTS && !weight->is_expert;
    for (uint32_t i = 0; i < weight->part_count; i++) {
        struct toy_tensor *part = &weight->parts[i];
        struct part_format part_format = format->parts[is_mixed ? i : 0];
        if (weight->is_expert && part_format.order)
            part_format.order += WEIGHT_MAX_PARTS * index;
        part_replace(toy, part, format, part_format);
        size_t columns = part->tensor.columns;
        for (size_t row = 0; weight->rounds_to_fp8 && row < part->tensor.rows; row++)
            row_round_to_fp8(part->values + row * columns, columns);
        for (size_t at = 0; !weight->is_fp8 && at < part->tensor.rows * columns; at++)
            part->values[at] = (float)number_round(part->values[at], toy->held);
    }
}

void format_apply_to_all(const struct toy_format *format, struct toy *toy)
{
    for (uint32_t i = 0; i < toy->weight_count; i++) {
        enum weight_kind kind = toy->weights[i].kind;
        if ((kind == WEIGHT_MATRIX || kind == WEIGHT_GATE_UP) && i != TOY_EMBEDDING)
            format_apply(format, toy, i);
    }
}
