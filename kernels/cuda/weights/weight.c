/* Loads a weight: its parts are stacked into one padded matrix, in the layout that suits them. */
#include "kernels/cuda/weights/weight.h"

#include "kernels/cuda/gemm/linear.h"
#include "kernels/cuda/weights/tensor.h"
#include "kernels/cuda/weights/weight_format.h"
#include "runtime/integer.h"

static struct uploader uploader_of(struct gpu *gpu)
{
    return (struct uploader){&gpu->context, &gpu->upload};
}

/* Zeroed, for the sake of its padding. */
static void *weight_allocate(struct gpu *gpu, uint64_t bytes, struct error *error)
{
    void *memory = context_allocate(&gpu->context, MEMORY_GPU, bytes, "a weight",
                                    "Use a smaller model or a larger GPU", error);
    if (memory)
        cudaMemsetAsync(memory, 0, bytes, gpu->context.stream.handle);
    return memory;
}

/* Gates and ups are padded separately, so that their columns line up. Heads need no gaps. */
static uint32_t part_outputs(const struct weight_source *source, uint32_t part)
{
    uint32_t rows = source->parts[part].rows;
    return source->kind == WEIGHT_GATE_UP ? padded(rows) : rows;
}

/* One allocation holds the codes, scales, order and bias, because the driver rounds each allocation
 * up. */
static bool matrix_allocate(struct gpu *gpu, struct weight *weight,
                            const struct weight_format *chosen, bool has_bias, struct error *error)
{
    struct packed *m = &weight->matrix;
    uint64_t bits = m->format == FORMAT_DTYPE ? 8 * dtype_bytes(gpu->device.info.dtype)
                    : m->format == FORMAT_FP8 ? 8
                                              : 4;
    uint64_t groups = m->format == FORMAT_DTYPE ? 0 : packed_group_count(m);
    uint64_t order_bytes = chosen->order ? m->inputs * sizeof *chosen->order : 0;
    uint64_t scales_at = (uint64_t)m->outputs * m->inputs * bits / 8;
    uint64_t order_at = scales_at + groups * m->outputs * sizeof(float);
    uint64_t bias_at = order_at + order_bytes;
    m->codes = weight_allocate(gpu, bias_at + (has_bias ? m->outputs * sizeof(float) : 0), error);
    if (!m->codes)
        return false;
    m->scales = (float *)(m->codes + scales_at);
    weight->bias = has_bias ? (float *)(m->codes + bias_at) : NULL;
    weight->order = chosen->order ? (int32_t *)(m->codes + order_at) : NULL;
    upload_send(
        &gpu->upload, gpu->context.stream.handle, weight->order,
        (struct strided_bytes){(char *)chosen->order, order_bytes, order_bytes, 0, order_bytes});
    return true;
}

static bool matrix_fill(struct gpu *gpu, const struct weight *weight,
                        const struct weight_source *source, struct error *error)
{
    struct pack_job job = {.target = weight->matrix, .order = weight->order};
    for (uint32_t part = 0; part < source->part_count; part++) {
        if (!tensor_place(uploader_of(gpu), &source->parts[part], job, error))
            return false;
        if (source->has_bias)
            tensor_convert(uploader_of(gpu), &source->biases[part], weight->bias + job.first_output,
                           DTYPE_FLOAT32, job.target.outputs);
        job.first_output += part_outputs(source, part);
    }
    return true;
}

static void widening_warn(struct gpu *gpu)
{
    if (!gpu->has_widened)
        log_write(&gpu->config.log, TROUPE_LOG_WARNING,
                  "a layer's q, k and v, or its gate and up, differ in their format or groups. A "
                  "GPU multiplies by them at once, so it keeps such matrices in %s",
                  dtype_name(gpu->device.info.dtype));
    gpu->has_widened = true;
}

static bool matrix_load(struct gpu *gpu, struct weight *weight, const struct weight_source *source,
                        struct arena *arena, struct error *error)
{
    struct weight_format chosen;
    if (!weight_format_choose(&chosen, source, arena, error))
        return false;
    if (chosen.is_widened)
        widening_warn(gpu);
    uint32_t outputs = 0;
    for (uint32_t part = 0; part < source->part_count; part++)
        outputs += part_outputs(source, part);
    weight->matrix = (struct packed){
        .format = chosen.format,
        .outputs = padded(outputs),
        .inputs = chosen.inputs,
        .group_shift = chosen.group_shift,
        .is_gated = source->kind == WEIGHT_GATE_UP,
        .keeps_inputs = source->parts[0].quantized.keeps_inputs,
    };
    return matrix_allocate(gpu, weight, &chosen, source->has_bias, error) &&
           matrix_fill(gpu, weight, source, error) && linear_prepare(gpu, weight, error);
}

static bool vector_load(struct gpu *gpu, struct weight *weight, const struct tensor *tensor,
                        struct error *error)
{
    weight->vector = weight_allocate(gpu, weight->width * sizeof(float), error);
    if (weight->vector)
        tensor_convert(uploader_of(gpu), tensor, weight->vector, DTYPE_FLOAT32, weight->width);
    return weight->vector;
}

bool weight_upload(struct gpu *gpu, struct weight *weight, const struct weight_source *source,
                   struct error *error)
{
    struct arena arena = {.allocator = gpu->config.allocator};
    weight->width = padded(source->parts[0].columns);
    bool started = source->kind == WEIGHT_VECTOR ? vector_load(gpu, weight, source->parts, error)
                                                 : matrix_load(gpu, weight, source, &arena, error);
    arena_free(&arena);
    return started && cuda_check(cudaGetLastError(), "loading a weight", error);
}
