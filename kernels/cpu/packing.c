/* Sorts a shard's columns by group, and then fills one slab in each task. */
#include "kernels/cpu/packing.h"

#include <string.h>

#include "runtime/integer.h"

struct packing_job {
    const struct cpu *cpu;
    struct packed packed;
    uint8_t *bytes;
    const struct tensor *tensor; /* the quantized tensor to copy, or NULL */
    const struct matrix *matrix; /* the plain matrix to round to FP8, or NULL */
    struct rows values; /* for rounding, this and `codes` have a scratch row for each thread */
    struct rows codes;
};

static uint32_t tensor_group(const struct tensor *tensor, uint32_t column)
{
    return quantized_group(&tensor->quantized, tensor_first_column(tensor) + column);
}

/* A counting sort, which keeps a group's columns in order. Groups with no columns in this shard are
 * left out. */
static void columns_sort(struct cpu *cpu, const struct tensor *tensor, struct packed *packed)
{
    uint32_t groups = quantized_group_count(&tensor->quantized);
    uint32_t *order = workspace_new(&cpu->weight_memory, tensor->columns, sizeof *order);
    uint32_t *counts = workspace_new(&cpu->weight_memory, groups + (size_t)1, sizeof *counts);
    if (!order || !counts)
        return;
    memset(counts, 0, (groups + (size_t)1) * sizeof *counts);
    for (uint32_t column = 0; column < tensor->columns; column++)
        counts[tensor_group(tensor, column) + 1]++;
    for (uint32_t group = 0; group < groups; group++)
        counts[group + 1] += counts[group];
    for (uint32_t column = 0; column < tensor->columns; column++)
        order[counts[tensor_group(tensor, column)]++] = column;
    for (uint32_t group = 0, start = 0; group < groups; group++) {
        uint32_t end = counts[group];
        if (end > start)
            counts[packed->group_count++] = end - start;
        start = end;
    }
    packed->order = order;
    packed->group_sizes = counts;
}

/* A slab's rows of the stored matrix. */
struct stored_slab {
    struct quantized matrix;
    uint32_t first_row;
    uint32_t rows;
    uint32_t lanes;
};

/* `read` is quantized_code or quantized_zero. */
static inline void nibbles_copy(uint8_t *bytes, const struct stored_slab *slab, uint32_t index,
                                uint32_t (*read)(const struct quantized *, uint32_t, uint32_t))
{
    uint16_t words[SIMD_MAX_LANES] = {0};
    for (uint32_t row = 0, shift = 0; row < slab->rows; shift += 4) {
        for (uint32_t lane = 0; lane < slab->lanes && row < slab->rows; lane++, row++)
            words[lane] |= read(&slab->matrix, slab->first_row + row, index) << shift;
    }
    memcpy(bytes, words, slab->lanes * sizeof *words);
}

/* The kernels do not recognize NaN codes, so a NaN code makes its scale NaN instead. */
static void fp8_copy(uint8_t *bytes, const struct stored_slab *slab, uint32_t column, float *scales)
{
    for (uint32_t row = 0; row < slab->rows; row++) {
        bytes[row] = quantized_code(&slab->matrix, slab->first_row + row, column);
        if ((bytes[row] & FP8_NAN) == FP8_NAN)
            scales[row] = NAN;
    }
}

static uint8_t *slab_clear(const struct packing_job *job, uint32_t slab)
{
    return memset(job->bytes + slab * job->packed.slab_bytes, 0, job->packed.slab_bytes);
}

/* The inverse of quantized_scale in MXFP4. The largest byte gives an infinite scale. */
static uint8_t exponent_byte(float scale)
{
    uint32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    return bits >> 23;
}

static void header_copy(uint8_t *bytes, const struct stored_slab *slab, enum slab_form form,
                        uint32_t group)
{
    float *scales = (float *)bytes;
    for (uint32_t row = 0; row < slab->rows; row++) {
        float scale = quantized_scale(&slab->matrix, slab->first_row + row, group);
        if (form == SLAB_MXFP4)
            bytes[row % slab->lanes * SLAB_VECTORS + row / slab->lanes] = exponent_byte(scale);
        else
            scales[row] = scale * (form == SLAB_FP8 ? FP8_LOAD_DIVISOR : 1);
    }
    if (form == SLAB_4_BIT)
        nibbles_copy((uint8_t *)(scales + (size_t)SLAB_VECTORS * slab->lanes), slab, group,
                     quantized_zero);
}

static void copy_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct packing_job *job = context;
    const struct packed *packed = &job->packed;
    const struct tensor *tensor = job->tensor;
    uint32_t slab_rows = simd_slab_rows(job->cpu->simd);
    struct stored_slab slab = {tensor->quantized, tensor_first_row(tensor) + task * slab_rows,
                               MIN(slab_rows, packed->rows - task * slab_rows),
                               job->cpu->simd->lanes};
    uint32_t first_column = tensor_first_column(tensor);
    uint8_t *bytes = slab_clear(job, task);
    const uint32_t *column = packed->order;
    for (uint32_t i = 0; i < packed->group_count; i++) {
        uint8_t *header = bytes;
        header_copy(header, &slab, packed->form, tensor_group(tensor, *column));
        bytes += slab_header_bytes(packed->form, slab_rows);
        for (const uint32_t *end = column + packed->group_sizes[i]; column < end; column++) {
            if (packed->form == SLAB_FP8)
                fp8_copy(bytes, &slab, first_column + *column, (float *)header);
            else
                nibbles_copy(bytes, &slab, first_column + *column, quantized_code);
            bytes += slab_column_bytes(packed->form, slab_rows);
        }
    }
}

static void round_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct packing_job *job = context;
    const struct simd *simd = job->cpu->simd;
    size_t slab_rows = simd_slab_rows(simd);
    uint32_t columns = job->matrix->columns;
    float *values = rows_at(job->values, thread);
    uint8_t *codes = (uint8_t *)rows_at(job->codes, thread);
    float *scales = (float *)slab_clear(job, task);
    uint8_t *bytes = (uint8_t *)(scales + slab_rows);
    for (uint32_t row = 0; row < MIN(slab_rows, job->matrix->rows - task * slab_rows); row++) {
        simd->widen(values, job->matrix, task * slab_rows + row);
        scales[row] = simd->encode_fp8_fitted(codes, values, columns) * FP8_LOAD_DIVISOR;
        for (size_t column = 0; column < columns; column++)
            bytes[column * slab_rows + row] = codes[column];
    }
}

static enum slab_form slab_form_of(enum packing packing)
{
    if (packing == PACKING_FP8)
        return SLAB_FP8;
    return packing == PACKING_MXFP4 ? SLAB_MXFP4 : SLAB_4_BIT;
}

static struct packed slabs_fill(struct cpu *cpu, const struct tensor *tensor,
                                struct packing_job job, thread_pool_task_fn *fill)
{
    struct packed *packed = &job.packed;
    uint32_t slab_rows = simd_slab_rows(cpu->simd);
    uint32_t slabs = divide_up(tensor->rows, slab_rows);
    packed->rows = tensor->rows;
    packed->form = slab_form_of(tensor->quantized.packing);
    columns_sort(cpu, tensor, packed);
    packed->slab_bytes = packed->group_count * slab_header_bytes(packed->form, slab_rows) +
                         tensor->columns * slab_column_bytes(packed->form, slab_rows);
    packed->bytes = job.bytes = workspace_new(&cpu->weight_memory, slabs, packed->slab_bytes);
    if (!cpu->weight_memory.failed)
        thread_pool_run(cpu->thread_pool, fill, &job, slabs);
    return *packed;
}

struct packed packing_copy(struct cpu *cpu, const struct tensor *tensor)
{
    return slabs_fill(cpu, tensor, (struct packing_job){cpu, .tensor = tensor}, copy_task);
}

struct packed packing_round(struct cpu *cpu, const struct matrix *matrix)
{
    struct tensor rounded = {
        .rows = matrix->rows,
        .columns = matrix->columns,
        .quantized = {PACKING_FP8, matrix->rows, matrix->columns, 1,
                      .group_columns = matrix->columns},
    };
    struct workspace scratch = {.allocator = cpu->config.allocator};
    struct packing_job job = {cpu, .matrix = matrix};
    job.values = workspace_rows(&scratch, cpu->config.threads, matrix->columns);
    job.codes =
        workspace_rows(&scratch, cpu->config.threads, divide_up(matrix->columns, sizeof(float)));
    cpu->weight_memory.failed |= scratch.failed;
    struct packed packed = slabs_fill(cpu, &rounded, job, round_task);
    workspace_free(&scratch);
    return packed;
}
