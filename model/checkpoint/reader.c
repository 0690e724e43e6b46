/* Works out which bytes of each tensor a shard needs, and where in memory they go. */
#include "model/checkpoint/reader.h"

#include <string.h>
#include <xxhash.h>

#include "kernels/backend.h"
#include "kernels/range.h"
#include "model/checkpoint/gather.h"
#include "model/checkpoint/parallel_read.h"
#include "model/checkpoint/safetensors.h"
#include "runtime/integer.h"

enum {
    MAX_STAGED = 4 * WEIGHT_MAX_PARTS, /* codes, scales, zeros and a bias */
    ALIGNMENT = 64,
};

struct space {
    char *start; /* NULL while it is only being measured */
    size_t used_bytes;
};

/* The same range of bytes from each of some lines of a stored tensor. It has no padding. */
struct rectangle {
    size_t line_bytes;
    struct range lines;
    size_t first_byte;
    size_t bytes;
};

/* A stored tensor that has room in the staging buffer, and the part of it that was read last. */
struct staged {
    const struct stored_tensor *stored;
    char *whole;
    struct rectangle last;
};

/* One weight's way into memory. It is run once to measure the spaces, and once to fill them. */
struct pass {
    struct reader *reader;
    struct error *error;
    bool is_reading; /* false while measuring, and once a read has failed */
    struct space kept;
    struct space staging;
    struct staged staged[MAX_STAGED];
    size_t staged_count;
};

/* Which of the parts that alternate in a stored tensor to take. */
struct interleaving {
    uint32_t part;
    uint32_t parts; /* 0 if the tensor is not interleaved */
};

static char *space_take(struct space *space, size_t bytes)
{
    size_t at = space->used_bytes;
    space->used_bytes += round_up(bytes, ALIGNMENT);
    return space->start ? space->start + at : NULL;
}

static size_t stored_bytes(const void *handle)
{
    const struct stored_tensor *stored = handle;
    return stored->end - stored->begin;
}

/* ---- Rectangles ---- */

/* `target` is where the first byte of the rectangle goes. */
static void rectangle_read(struct pass *pass, const struct stored_tensor *stored,
                           struct rectangle part, char *target, size_t target_line_bytes)
{
    struct reader *reader = pass->reader;
    struct strided_read read = {
        .file = &stored->entry->file,
        .offset = stored->begin + part.lines.first * part.line_bytes + part.first_byte,
        .stride_bytes = part.line_bytes,
        .target = target,
        .target_stride_bytes = target_line_bytes,
        .run_bytes = part.bytes,
        .runs = part.lines.count,
    };
    pass->is_reading =
        parallel_read(read, reader->threads, &reader->digest, pass->error) &&
        (!reader->config.checks_stamps || file_check_unchanged(read.file, pass->error));
}

/* Reads only `part`, but makes room for the whole tensor, because devices index it as a whole. The
 * parts of a fused tensor share that room, and a rectangle that they all need is read once. */
static const char *rectangle_stage(struct pass *pass, const void *handle, struct rectangle part)
{
    struct staged *staged = pass->staged;
    while (staged < pass->staged + pass->staged_count && staged->stored != handle)
        staged++;
    if (staged == pass->staged + pass->staged_count)
        pass->staged[pass->staged_count++] =
            (struct staged){handle, .whole = space_take(&pass->staging, stored_bytes(handle))};
    if (pass->is_reading && memcmp(&staged->last, &part, sizeof part) != 0)
        rectangle_read(pass, handle, part,
                       staged->whole + part.lines.first * part.line_bytes + part.first_byte,
                       part.line_bytes);
    staged->last = part;
    return staged->whole;
}

static const char *whole_stage(struct pass *pass, const void *handle)
{
    if (!handle)
        return NULL;
    size_t bytes = stored_bytes(handle);
    return rectangle_stage(pass, handle, (struct rectangle){bytes, {0, 1}, 0, bytes});
}

/* Takes a rectangle of one part out of a tensor whose parts alternate line by line. The result has
 * room for the whole part. */
static const char *lines_separate(struct pass *pass, const void *handle, struct rectangle part,
                                  struct interleaving interleaving)
{
    struct rectangle all = part;
    all.lines.first *= interleaving.parts;
    all.lines.count *= interleaving.parts;
    const char *whole = rectangle_stage(pass, handle, all);
    char *separate = space_take(&pass->staging, stored_bytes(handle) / interleaving.parts);
    if (pass->is_reading) {
        size_t first_line = all.lines.first + interleaving.part;
        struct gather gather = {
            .source = whole + first_line * part.line_bytes + part.first_byte,
            .row_step_bytes = interleaving.parts * part.line_bytes,
            .target = separate + part.lines.first * part.line_bytes + part.first_byte,
            .target_row_bytes = part.line_bytes,
            .element_bytes = part.bytes,
            .rows = part.lines.count,
            .columns = 1,
        };
        gather_run(gather, pass->reader->threads);
    }
    return separate;
}

/* ---- Quantized tensors ---- */

/* Only MXFP4 may be interleaved. Its codes and its scales both have a line for each row. */
static void quantized_read(struct pass *pass, struct tensor *tensor,
                           struct interleaving interleaving)
{
    struct quantized *q = &tensor->quantized;
    struct code_rectangle needed = tensor_code_rectangle(tensor);
    struct rectangle codes = {needed.line_bytes, needed.lines, needed.bytes.first,
                              needed.bytes.count};
    if (interleaving.parts > 1) {
        size_t groups = quantized_group_count(q);
        struct rectangle scales = {groups, {0, q->rows}, 0, groups};
        q->codes = (const uint8_t *)lines_separate(pass, q->codes, codes, interleaving);
        q->scales = (const uint8_t *)lines_separate(pass, q->scales, scales, interleaving);
        return;
    }
    q->codes = (const uint8_t *)rectangle_stage(pass, q->codes, codes);
    q->scales = (const uint8_t *)whole_stage(pass, q->scales);
    q->zeros = (const uint8_t *)whole_stage(pass, q->zeros);
    if (pass->is_reading && q->groups)
        pass->reader->digest =
            XXH3_64bits_withSeed(q->groups, q->columns * sizeof(int32_t), pass->reader->digest);
}

/* ---- Plain tensors. Each of these leaves a shard's rows with no gaps between them. ---- */

static void rows_read(struct pass *pass, const struct tensor *tensor, char *target)
{
    size_t element_bytes = dtype_bytes(tensor->dtype);
    struct rectangle rows = {tensor_stride(tensor) * element_bytes,
                             {tensor_first_row(tensor), tensor->rows},
                             tensor_first_column(tensor) * element_bytes,
                             tensor->columns * element_bytes};
    if (pass->is_reading)
        rectangle_read(pass, tensor->data, rows, target, rows.bytes);
}

/* The tensor is stored as [column][row][part]. A vector is so too, as it has one row. */
static void transposed_read(struct pass *pass, const struct tensor *tensor, char *target,
                            struct interleaving interleaving)
{
    size_t element_bytes = dtype_bytes(tensor->dtype);
    size_t row_step_bytes = interleaving.parts * element_bytes;
    struct rectangle all = {stored_bytes(tensor->data) / tensor_stride(tensor),
                            {tensor_first_column(tensor), tensor->columns},
                            tensor_first_row(tensor) * row_step_bytes,
                            tensor->rows * row_step_bytes};
    const char *whole = rectangle_stage(pass, tensor->data, all);
    if (!pass->is_reading)
        return;
    struct gather gather = {
        .source = whole + all.lines.first * all.line_bytes + all.first_byte +
                  interleaving.part * element_bytes,
        .row_step_bytes = row_step_bytes,
        .column_step_bytes = all.line_bytes,
        .target = target,
        .target_row_bytes = tensor->columns * element_bytes,
        .element_bytes = element_bytes,
        .rows = tensor->rows,
        .columns = tensor->columns,
    };
    gather_run(gather, pass->reader->threads);
}

static void dequantized_read(struct pass *pass, struct tensor tensor, float *target)
{
    tensor.quantized = *((const struct stored_tensor *)tensor.data)->quantized;
    quantized_read(pass, &tensor, (struct interleaving){0});
    if (!pass->is_reading || !target)
        return;
    uint32_t first_row = tensor_first_row(&tensor);
    uint32_t first_column = tensor_first_column(&tensor);
    for (uint32_t row = 0; row < tensor.rows; row++) {
        for (uint32_t column = 0; column < tensor.columns; column++)
            *target++ = quantized_weight(&tensor.quantized, first_row + row, first_column + column);
    }
}

static void plain_read(struct pass *pass, struct tensor *tensor, struct space *space,
                       struct interleaving interleaving)
{
    const struct stored_tensor *stored = tensor->data;
    char *target = space_take(space, dtype_bytes(tensor->dtype) * tensor->rows * tensor->columns);
    if (stored->quantized)
        dequantized_read(pass, *tensor, (float *)target);
    else if (interleaving.parts)
        transposed_read(pass, tensor, target, interleaving);
    else
        rows_read(pass, tensor, target);
    tensor->data = target;
    tensor->stride = 0;
    tensor->first = 0;
}

static void one_add(struct pass *pass, struct tensor *vector)
{
    float *sums = (float *)space_take(&pass->staging, vector->columns * sizeof *sums);
    for (uint32_t i = 0; pass->is_reading && i < vector->columns; i++)
        sums[i] = 1 + dtype_read(vector->dtype, vector->data, i);
    vector->data = sums;
    vector->dtype = DTYPE_FLOAT32;
}

/* ---- Weights ---- */

/* A random tensor has neither data nor codes, and is left as it is. */
static struct weight_source weight_read(struct pass *pass, const struct program_weight *weight)
{
    struct weight_source source = weight->source;
    bool is_kept =
        pass->reader->config.kept && source.kind != WEIGHT_VECTOR && !source.rounds_to_fp8;
    pass->staging.used_bytes = 0;
    pass->staged_count = 0;
    for (uint32_t i = 0; i < source.part_count; i++) {
        struct tensor *part = &source.parts[i];
        struct interleaving interleaving = {i,
                                            weight->fused.is_interleaved ? source.part_count : 0};
        if (part->data) {
            plain_read(pass, part, is_kept ? &pass->kept : &pass->staging, interleaving);
            if (weight->is_stored_less_one)
                one_add(pass, part);
        } else if (part->quantized.codes) {
            quantized_read(pass, part, interleaving);
        }
        if (source.has_bias && source.biases[i].data)
            plain_read(pass, &source.biases[i], &pass->staging, interleaving);
    }
    return source;
}

bool reader_open(struct reader *reader, struct reader_config config, struct error *error)
{
    *reader = (struct reader){config, .threads = backend_cpu_count(), .digest = 1};
    struct pass pass = {.reader = reader};
    size_t staging_bytes = 0;
    for (size_t i = 0; i < config.weight_count; i++) {
        weight_read(&pass, &config.weights[i]);
        staging_bytes = MAX(staging_bytes, pass.staging.used_bytes);
    }
    return (!config.kept || pages_allocate(config.kept, pass.kept.used_bytes, error)) &&
           pages_allocate(&reader->staging, staging_bytes, error);
}

void reader_close(struct reader *reader)
{
    pages_free(&reader->staging);
}

bool reader_read(struct reader *reader, size_t index, struct weight_source *source,
                 struct error *error)
{
    const struct reader_config *config = &reader->config;
    struct pass pass = {reader, error, .is_reading = true,
                        .kept = {config->kept ? config->kept->bytes : NULL, reader->kept_bytes},
                        .staging.start = reader->staging.bytes};
    *source = weight_read(&pass, &config->weights[index]);
    reader->kept_bytes = pass.kept.used_bytes;
    reader->digest |= 1;
    return pass.is_reading;
}
