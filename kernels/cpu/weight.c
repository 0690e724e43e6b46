/* Takes stored weights in place, makes random ones, and has quantized ones packed. */
#include "kernels/cpu/weight.h"

#include <string.h>

#include "kernels/cpu/packing.h"
#include "kernels/draw.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

enum {
    TASK_BYTES = 1 << 20,
};

struct fill_job {
    const struct tensor *tensor;
    enum dtype dtype;
    char *bytes;
    size_t size;
};

static uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the low `count` bits, rounding to the nearest and ties to even. */
static uint32_t bits_round(uint32_t bits, int count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint16_t float16_round(float value)
{
    uint32_t sign = float_bits(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (magnitude < 0x1p-14F) /* the sum's last place is the smallest subnormal */
        return sign | (float_bits(magnitude + 0.5F) - float_bits(0.5F));
    uint32_t rounded = bits_round(float_bits(magnitude) - ((127U - 15) << 23), 13);
    return sign | MIN(rounded, 0x7C00);
}

static void fill_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct fill_job *job = context;
    const struct tensor *tensor = job->tensor;
    size_t first = (size_t)task * TASK_BYTES / dtype_bytes(job->dtype);
    size_t end = MIN((size_t)(task + 1) * TASK_BYTES, job->size) / dtype_bytes(job->dtype);
    for (size_t i = first; i < end; i++) {
        uint64_t index = tensor->first + i;
        if (tensor_stride(tensor) > tensor->columns)
            index += i / tensor->columns * (tensor->stride - tensor->columns);
        float value = tensor->center + tensor->spread * draw_signed(tensor->seed, index);
        if (job->dtype == DTYPE_FLOAT32)
            ((float *)job->bytes)[i] = value;
        else if (job->dtype == DTYPE_FLOAT16)
            ((uint16_t *)job->bytes)[i] = float16_round(value);
        else
            ((uint16_t *)job->bytes)[i] = bits_round(float_bits(value), 16);
    }
}

/* A stored tensor is used in place. A random one is generated in `workspace`. */
static struct matrix matrix_find(struct cpu *cpu, const struct tensor *tensor,
                                 struct workspace *workspace)
{
    enum dtype dtype = tensor->data ? tensor->dtype : cpu->config.dtype;
    struct matrix matrix = {tensor->data, dtype, tensor->rows, tensor->columns,
                            .row_bytes = tensor->columns * dtype_bytes(dtype)};
    size_t size = matrix.rows * matrix.row_bytes;
    if (tensor->data) {
        matrix.row_bytes = tensor_stride(tensor) * dtype_bytes(dtype);
        return matrix;
    }
    struct fill_job job = {tensor, dtype, workspace_new(workspace, size, 1), size};
    if (job.bytes)
        thread_pool_run(cpu->thread_pool, fill_task, &job, divide_up(size, TASK_BYTES));
    matrix.bytes = job.bytes;
    return matrix;
}

static struct matrix matrix_load(struct cpu *cpu, const struct tensor *tensor)
{
    struct matrix matrix = matrix_find(cpu, tensor, &cpu->weight_memory);
    if (tensor->data) /* the model holds these bytes, but for this device alone */
        cpu->weight_memory.bytes +=
            (uint64_t)matrix.rows * matrix.columns * dtype_bytes(matrix.dtype);
    return matrix;
}

static struct packed matrix_round(struct cpu *cpu, const struct tensor *tensor)
{
    struct workspace scratch = {.allocator = cpu->config.allocator};
    struct matrix matrix = matrix_find(cpu, tensor, &scratch);
    cpu->weight_memory.failed |= scratch.failed;
    struct packed packed = packing_round(cpu, &matrix);
    workspace_free(&scratch);
    return packed;
}

/* Whether a GPU would multiply this weight in FP8. A GPU widens a weight whose parts differ in
 * format. */
static bool source_is_fp8(const struct weight_source *source)
{
    bool is_fp8 = true;
    for (uint32_t i = 0; i < source->part_count; i++) {
        const struct quantized *part = &source->parts[i].quantized;
        is_fp8 &= part->packing == PACKING_FP8 &&
                  part->group_columns == source->parts[0].quantized.group_columns;
    }
    return is_fp8 || source->rounds_to_fp8;
}

static bool weight_takes_pairs(const struct cpu *cpu, const struct weight *weight)
{
    bool takes = cpu->simd->round_to_pairs && weight->parts[0].columns % 2 == 0;
    for (uint32_t part = 0; part < weight->part_count; part++)
        takes &= weight->parts[part].bytes && weight->parts[part].dtype == DTYPE_BFLOAT16;
    return takes;
}

static const float *vector_load(struct cpu *cpu, const struct tensor *tensor)
{
    struct matrix stored = matrix_load(cpu, tensor);
    float *values = workspace_new(&cpu->weight_memory, stored.columns, sizeof *values);
    if (values && stored.bytes)
        cpu->simd->widen(values, &stored, 0);
    return values;
}

bool weight_load(struct device *device, weight_id id, const struct weight_source *source,
                 struct error *error)
{
    struct cpu *cpu = cpu_of(device);
    bool rounds_inputs =
        cpu_rounds_inputs(cpu) && !source->is_expert && !source->parts[0].quantized.keeps_inputs;
    struct weight loaded = {.takes_fp8 = rounds_inputs && source_is_fp8(source)};
    if (source->kind == WEIGHT_VECTOR)
        loaded.scales = vector_load(cpu, &source->parts[0]);
    else
        loaded.part_count = source->part_count;
    for (uint32_t i = 0; i < loaded.part_count; i++) {
        const struct tensor *part = &source->parts[i];
        loaded.parts[i] = (struct matrix){.rows = part->rows, .columns = part->columns};
        if (part->quantized.packing != PACKING_NONE)
            loaded.packed[i] = packing_copy(cpu, part);
        else if (source->rounds_to_fp8)
            loaded.packed[i] = matrix_round(cpu, part);
        else
            loaded.parts[i] = matrix_load(cpu, part);
        if (source->has_bias)
            loaded.biases[i] = vector_load(cpu, &source->biases[i]);
    }
    loaded.takes_pairs = weight_takes_pairs(cpu, &loaded);
    cpu->weights[id] = loaded;
    return !cpu->weight_memory.failed ||
           error_set(error, TROUPE_NO_MEMORY,
                     "out of host memory at %s of weights. Free some, or use a smaller model.",
                     byte_size(cpu->weight_memory.bytes).text);
}
