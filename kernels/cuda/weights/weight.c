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

/* Where a matrix's arrays lie in its allocation. They share one, because the driver rounds each
 * allocation up. */
struct matrix_layout {
    uint64_t scales;
    uint64_t order;
    uint64_t bias;
    uint64_t bytes;
};

static struct matrix_layout layout_of(const struct gpu *gpu, const struct packed *m, bool has_order,
                                      bool has_bias)
{
    bool is_plain = m->format == FORMAT_DTYPE;
    uint64_t bits =
        is_plain ? 8 * dtype_bytes(gpu->device.info.dtype) : format_code_bits(m->format);
    struct matrix_layout at = {.scales = (uint64_t)m->outputs * m->inputs * bits / 8};
    at.order = at.scales + (is_plain ? 0 : (uint64_t)m->outputs * packed_scale_bytes(m));
    at.bias = at.order + (has_order ? m->inputs * sizeof(int32_t) : 0);
    at.bytes = at.bias + (has_bias ? m->outputs * sizeof(float) : 0);
    return at;
}

/* Allocates `count` matrices of one shape and format, for consecutive weights. Returns the bytes of
 * each, or 0 on failure. */
static uint64_t matrices_allocate(struct gpu *gpu, struct weight *weights, uint32_t count,
                                  const struct weight_source *source,
                                  const struct weight_format *chosen, struct error *error)
{
    uint32_t outputs = 0;
    for (uint32_t part = 0; part < source->part_count; part++)
        outputs += part_outputs(source, part);
    struct packed m = {
        .format = chosen->format,
        .outputs = padded(outputs),
        .inputs = chosen->inputs,
        .group_shift = chosen->group_shift,
        .is_gated = source->kind == WEIGHT_GATE_UP,
        .activation = weights->activation,
        .keeps_inputs = source->parts[0].quantized.keeps_inputs,
    };
    struct matrix_layout at = layout_of(gpu, &m, chosen->is_reordered, source->has_bias);
    m.codes = weight_allocate(gpu, count * at.bytes, error);
    if (!m.codes)
        return 0;
    for (struct weight *weight = weights; weight < weights + count; weight++, m.codes += at.bytes) {
        m.scales = (float *)(m.codes + at.scales);
        weight->matrix = m;
        weight->bias = source->has_bias ? (float *)(m.codes + at.bias) : NULL;
        weight->order = chosen->is_reordered ? (int32_t *)(m.codes + at.order) : NULL;
    }
    return at.bytes;
}

static bool order_send(struct gpu *gpu, const struct weight *weight, const struct tensor *tensor,
                       struct arena *arena, struct error *error)
{
    const struct packed *m = &weight->matrix;
    struct weight_format format = {m->format, m->inputs, .group_shift = m->group_shift};
    const int32_t *order = weight_order_make(&format, tensor, arena);
    if (!order)
        return error_no_memory(error);
    size_t bytes = m->inputs * sizeof *order;
    upload_send(&gpu->upload, gpu->context.stream.handle, weight->order,
                (struct strided_bytes){(const char *)order, bytes, bytes, 0, bytes});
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
                  "a layer's q, k and v, its gate and up, or its experts, differ in their format "
                  "or groups. A "
                  "GPU multiplies by them at once, so it keeps such matrices in %s",
                  dtype_name(gpu->device.info.dtype));
    gpu->has_widened = true;
}

/* The first of a stack's experts to be loaded allocates them all. */
static bool matrix_reserve(struct gpu *gpu, struct weight *weight,
                           const struct weight_source *source, struct arena *arena,
                           struct error *error)
{
    struct expert_stack *stack = weight->stack;
    if (stack && stack->expert_bytes)
        return true;
    struct weight_format chosen;
    const struct program_weight *declared = gpu->compiled.program.weights;
    if (stack ? !experts_format_choose(&chosen, declared + stack->first, stack->count, arena)
              : !weight_format_choose(&chosen, source, arena))
        return error_no_memory(error);
    if (chosen.is_widened)
        widening_warn(gpu);
    if (!stack)
        return matrices_allocate(gpu, weight, 1, source, &chosen, error);
    stack->expert_bytes =
        matrices_allocate(gpu, gpu->weights + stack->first, stack->count, source, &chosen, error);
    return stack->expert_bytes;
}

static bool matrix_load(struct gpu *gpu, struct weight *weight, const struct weight_source *source,
                        struct arena *arena, struct error *error)
{
    return matrix_reserve(gpu, weight, source, arena, error) &&
           (!weight->order || order_send(gpu, weight, source->parts, arena, error)) &&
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
