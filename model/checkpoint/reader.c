/* Works out which bytes of each tensor a shard needs, and where in memory they go. */
#include "model/checkpoint/reader.h"

#include <xxhash.h>

#include "kernels/backend.h"
#include "kernels/range.h"
#include "model/checkpoint/parallel_read.h"
#include "model/checkpoint/safetensors.h"
#include "runtime/integer.h"

enum {
    MAX_READS = 4 * WEIGHT_MAX_PARTS, /* codes, scales, zeros and a bias */
    ALIGNMENT = 64,
    LEAST_GAP_BYTES = 4096, /* a smaller gap costs less to read than to skip */
};

struct space {
    char *start; /* NULL while it is only being measured */
    size_t used_bytes;
};

struct read_plan {
    struct space kept;
    struct space staging;
    struct strided_read reads[MAX_READS];
    size_t read_count;
};

static char *space_take(struct space *space, size_t bytes)
{
    size_t at = space->used_bytes;
    space->used_bytes += round_up(bytes, ALIGNMENT);
    return space->start ? space->start + at : NULL;
}

/* The rows of a shard end up with no gaps between them. */
static void plain_plan(struct read_plan *plan, struct tensor *tensor, struct space *space)
{
    const struct stored_tensor *stored = tensor->data;
    if (!stored)
        return;
    size_t element_bytes = dtype_bytes(tensor->dtype);
    size_t row_bytes = tensor->columns * element_bytes;
    char *target = space_take(space, tensor->rows * row_bytes);
    plan->reads[plan->read_count++] = (struct strided_read){
        .file = &stored->entry->file,
        .offset = stored->begin + tensor->first * element_bytes,
        .stride_bytes = tensor_stride(tensor) * element_bytes,
        .target = target,
        .target_stride_bytes = row_bytes,
        .run_bytes = row_bytes,
        .runs = tensor->rows,
    };
    tensor->data = target;
    tensor->stride = 0;
    tensor->first = 0;
}

/* The same range of bytes from each of some lines of a stored tensor. */
struct rectangle {
    size_t line_bytes;
    struct range lines;
    size_t first_byte;
    size_t bytes;
};

/* Reads only `part`, but makes room for the whole tensor, because devices index it as a whole. */
static const uint8_t *rectangle_plan(struct read_plan *plan, const uint8_t *handle,
                                     struct rectangle part)
{
    const struct stored_tensor *stored = (const void *)handle;
    if (part.line_bytes - part.bytes < LEAST_GAP_BYTES)
        part = (struct rectangle){part.line_bytes, part.lines, 0, part.line_bytes};
    size_t first = part.lines.first * part.line_bytes + part.first_byte;
    char *whole = space_take(&plan->staging, stored->end - stored->begin);
    plan->reads[plan->read_count++] = (struct strided_read){
        .file = &stored->entry->file,
        .offset = stored->begin + first,
        .stride_bytes = part.line_bytes,
        .target = whole ? whole + first : NULL,
        .target_stride_bytes = part.line_bytes,
        .run_bytes = part.bytes,
        .runs = part.lines.count,
    };
    return (const uint8_t *)whole;
}

static const uint8_t *whole_plan(struct read_plan *plan, const uint8_t *handle)
{
    const struct stored_tensor *stored = (const void *)handle;
    if (!stored)
        return NULL;
    size_t bytes = stored->end - stored->begin;
    return rectangle_plan(plan, handle, (struct rectangle){bytes, {0, 1}, 0, bytes});
}

static struct rectangle codes_rectangle(const struct tensor *tensor)
{
    struct code_rectangle codes = tensor_code_rectangle(tensor);
    return (struct rectangle){codes.line_bytes, codes.lines, codes.bytes.first, codes.bytes.count};
}

static void source_plan(struct read_plan *plan, struct weight_source *source, bool keeps_matrices)
{
    bool is_kept = keeps_matrices && source->kind != WEIGHT_VECTOR && !source->rounds_to_fp8;
    plan->read_count = 0;
    plan->staging.used_bytes = 0;
    for (uint32_t i = 0; i < source->part_count; i++) {
        struct tensor *part = &source->parts[i];
        struct quantized *q = &part->quantized;
        plain_plan(plan, part, is_kept ? &plan->kept : &plan->staging);
        if (q->codes) {
            q->codes = rectangle_plan(plan, q->codes, codes_rectangle(part));
            q->scales = whole_plan(plan, q->scales);
            q->zeros = whole_plan(plan, q->zeros);
        }
        if (source->has_bias)
            plain_plan(plan, &source->biases[i], &plan->staging);
    }
}

bool reader_open(struct reader *reader, struct reader_config config, struct error *error)
{
    *reader = (struct reader){config, .threads = backend_cpu_count(), .digest = 1};
    struct read_plan plan = {0};
    size_t staging_bytes = 0;
    for (size_t i = 0; i < config.weight_count; i++) {
        struct weight_source source = config.weights[i].source;
        source_plan(&plan, &source, config.kept);
        staging_bytes = MAX(staging_bytes, plan.staging.used_bytes);
    }
    return (!config.kept || pages_allocate(config.kept, plan.kept.used_bytes, error)) &&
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
    struct read_plan plan = {
        .kept = {config->kept ? config->kept->bytes : NULL, reader->kept_bytes},
        .staging.start = reader->staging.bytes};
    *source = config->weights[index].source;
    source_plan(&plan, source, config->kept);
    reader->kept_bytes = plan.kept.used_bytes;
    for (const struct strided_read *read = plan.reads; read < plan.reads + plan.read_count;
         read++) {
        if (!parallel_read(*read, reader->threads, &reader->digest, error) ||
            (config->checks_stamps && !file_check_unchanged(read->file, error)))
            return false;
    }
    for (uint32_t i = 0; i < source->part_count; i++) {
        const struct quantized *q = &source->parts[i].quantized;
        if (q->groups)
            reader->digest =
                XXH3_64bits_withSeed(q->groups, q->columns * sizeof(int32_t), reader->digest);
    }
    reader->digest |= 1;
    return true;
}
