/* Uploads a weight: its parts are stacked into one padded matrix, and converted on the GPU. */
#include "kernels/cuda/gpu.h"

#include "runtime/integer.h"

/* Zeroed, for the sake of its padding. */
static void *weight_allocate(struct gpu *gpu, uint64_t bytes, struct error *error)
{
    void *memory = context_allocate(&gpu->context, PLACE_GPU, bytes, "a weight",
                                    "Use a smaller model or a larger GPU", error);
    if (memory)
        cudaMemsetAsync(memory, 0, bytes, gpu->context.stream.handle);
    return memory;
}

static void tensor_upload(struct gpu *gpu, const struct tensor *tensor, void *target,
                          enum dtype dtype, uint32_t width)
{
    struct conversion c = {
        .target = target,
        .source_dtype = tensor->dtype,
        .target_dtype = dtype,
        .columns = tensor->columns,
        .width = width,
        .seed = tensor->seed,
        .center = tensor->center,
        .spread = tensor->spread,
        .stride = tensor_stride(tensor),
        .origin = tensor->first,
    };
    size_t size = dtype_bytes(tensor->dtype);
    uint64_t elements = (uint64_t)tensor->rows * tensor->columns;
    size_t row_bytes = (c.stride == c.columns ? elements : c.columns) * size;
    for (; c.first < elements; c.first += c.count) {
        c.count = MIN(elements - c.first, gpu->upload.bytes / size);
        struct stretch stretch = {tensor->data, row_bytes, c.stride * size, c.first * size,
                                  c.count * size};
        if (tensor->data)
            c.source = upload_send(&gpu->upload, gpu->context.stream.handle, stretch);
        conversion_launch(&gpu->context.stream, c);
    }
}

/* Gate and up are padded each alone, so that their columns line up. Heads need no gaps. */
static uint32_t part_outputs(const struct weight_source *source, uint32_t part)
{
    uint32_t rows = source->parts[part].rows;
    return source->kind == WEIGHT_GATE_UP ? round_up(rows, WIDTH_MULTIPLE) : rows;
}

static bool matrix_upload(struct gpu *gpu, struct weight *weight,
                          const struct weight_source *source, struct error *error)
{
    enum dtype dtype = gpu->device.info.dtype;
    uint64_t row_bytes = weight->inputs * dtype_bytes(dtype);
    for (uint32_t part = 0; part < source->part_count; part++)
        weight->outputs += part_outputs(source, part);
    weight->outputs = round_up(weight->outputs, WIDTH_MULTIPLE);
    weight->data = weight_allocate(gpu, weight->outputs * row_bytes, error);
    if (weight->data && source->has_bias)
        weight->bias = weight_allocate(gpu, weight->outputs * sizeof(float), error);
    if (!weight->data || (source->has_bias && !weight->bias))
        return false;

    uint32_t first = 0;
    for (uint32_t part = 0; part < source->part_count; part++) {
        tensor_upload(gpu, &source->parts[part], (char *)weight->data + first * row_bytes, dtype,
                      weight->inputs);
        if (source->has_bias)
            tensor_upload(gpu, &source->biases[part], weight->bias + first, DTYPE_FLOAT32,
                          weight->outputs);
        first += part_outputs(source, part);
    }
    return true;
}

static bool vector_upload(struct gpu *gpu, struct weight *weight, const struct tensor *tensor,
                          struct error *error)
{
    weight->data = weight_allocate(gpu, weight->inputs * sizeof(float), error);
    if (weight->data)
        tensor_upload(gpu, tensor, weight->data, DTYPE_FLOAT32, weight->inputs);
    return weight->data;
}

const struct weight *weight_upload(struct gpu *gpu, const struct weight_source *source,
                                   struct error *error)
{
    struct weight *weight = arena_new(&gpu->context.arena, 1, sizeof *weight);
    if (!weight) {
        (void)error_no_memory(error);
        return NULL;
    }
    weight->inputs = round_up(source->parts[0].columns, WIDTH_MULTIPLE);
    bool started = source->kind == WEIGHT_NORM ? vector_upload(gpu, weight, source->parts, error)
                                               : matrix_upload(gpu, weight, source, error);
    return started && cuda_check(cudaGetLastError(), "loading a weight", error) ? weight : NULL;
}
