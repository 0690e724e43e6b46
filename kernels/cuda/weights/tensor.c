/* Plain numbers are converted as they arrive. A quantized tensor is uploaded as it is stored, into
 * temporary memory, and is packed from there. */
#include "kernels/cuda/weights/tensor.h"

#include "kernels/cuda/transfer.h"
#include "runtime/integer.h"

enum {
    ARRAY_ALIGNMENT = 256,
};

void tensor_convert(struct uploader uploader, const struct tensor *tensor, void *target,
                    enum dtype dtype, uint32_t width)
{
    const struct stream *stream = &uploader.context->stream;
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
        c.count = MIN(elements - c.first, uploader.upload->bytes / size);
        struct strided_bytes source = {tensor->data, row_bytes, c.stride * size, c.first * size,
                                       c.count * size};
        if (tensor->data) {
            upload_send(uploader.upload, stream->handle, uploader.upload->device_buffer, source);
            c.source = uploader.upload->device_buffer;
        }
        conversion_launch(stream, c);
    }
}

struct temporary {
    uint8_t *memory;
    bool is_allocated;
};

/* A model has thousands of experts, and allocating for each would take longer than loading it. So
 * this uses the upload's buffer if it has room after its first `staged_bytes`. */
static struct temporary temporary_take(struct uploader uploader, uint64_t bytes,
                                       uint64_t staged_bytes, struct error *error)
{
    if (staged_bytes + bytes <= uploader.upload->bytes)
        return (struct temporary){(uint8_t *)uploader.upload->device_buffer + staged_bytes, false};
    return (struct temporary){context_allocate(uploader.context, MEMORY_GPU, bytes,
                                               "packing a weight",
                                               "Use a smaller model or a larger GPU", error),
                              true};
}

/* Before it frees memory, it waits for the kernels that use it. */
static bool temporary_release(struct uploader uploader, struct temporary temporary,
                              struct error *error)
{
    if (!temporary.is_allocated)
        return true;
    bool finished = context_synchronize(uploader.context, "packing a weight", error);
    context_free(uploader.context, temporary.memory);
    return finished;
}

static bool tensor_round(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                         struct error *error)
{
    const struct stream *stream = &uploader.context->stream;
    uint64_t elements = (uint64_t)tensor->rows * tensor->columns;
    uint64_t scales_at = round_up(elements * dtype_bytes(tensor->dtype), ARRAY_ALIGNMENT);
    uint64_t codes_at = scales_at + tensor->rows * sizeof(float);
    struct temporary temporary = temporary_take(uploader, codes_at + elements, scales_at, error);
    uint8_t *memory = temporary.memory;
    if (!memory)
        return false;
    tensor_convert(uploader, tensor, memory, tensor->dtype, tensor->columns);
    weights_round_launch(stream, memory, tensor->dtype, (float *)(memory + scales_at),
                         memory + codes_at, tensor->rows, tensor->columns);
    job.rows = (struct range){0, tensor->rows};
    job.columns = (struct range){0, tensor->columns};
    job.stored = job.submatrix = (struct quantized){
        .packing = PACKING_FP8,
        .rows = tensor->rows,
        .columns = tensor->columns,
        .group_rows = 1,
        .group_columns = tensor->columns,
        .codes = memory + codes_at,
        .scales = memory + scales_at,
        .scale_dtype = DTYPE_FLOAT32,
    };
    pack_launch(stream, job);
    return temporary_release(uploader, temporary, error);
}

/* Narrows the job's submatrix to its tensor, and returns the submatrix's codes. */
static struct strided_bytes submatrix_select(struct pack_job *job, const struct tensor *tensor)
{
    struct code_rectangle r = tensor_code_rectangle(tensor);
    job->submatrix_row = r.rows.first;
    job->submatrix_column = r.columns.first;
    job->submatrix.rows = r.rows.count;
    job->submatrix.columns = r.columns.count;
    const char *start = (const char *)job->stored.codes + r.lines.first * r.line_bytes;
    return (struct strided_bytes){start + r.bytes.first, r.bytes.count, r.line_bytes, 0,
                                  (size_t)r.lines.count * r.bytes.count};
}

static struct strided_bytes bytes_of_array(const uint8_t *start, size_t bytes)
{
    return (struct strided_bytes){(const char *)start, bytes, bytes, 0, start ? bytes : 0};
}

/* Points the job at copies on the GPU, and returns the memory that holds them. */
static struct temporary stored_send(struct uploader uploader, const struct tensor *tensor,
                                    struct pack_job *job, struct error *error)
{
    struct quantized *q = &job->stored;
    const struct {
        const uint8_t **pointer;
        struct strided_bytes source;
    } arrays[] = {
        {&job->submatrix.codes, submatrix_select(job, tensor)},
        {&q->scales, bytes_of_array(q->scales, quantized_scale_bytes(q))},
        {&q->zeros, bytes_of_array(q->zeros, quantized_zero_bytes(q))},
        {&q->groups, bytes_of_array(q->groups, q->columns * sizeof(int32_t))},
    };
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        bytes += round_up(arrays[i].source.bytes, ARRAY_ALIGNMENT);
    struct temporary temporary = temporary_take(uploader, bytes, 0, error);
    uint8_t *at = temporary.memory;
    for (size_t i = 0; at && i < COUNT_OF(arrays); i++) {
        upload_send(uploader.upload, uploader.context->stream.handle, at, arrays[i].source);
        *arrays[i].pointer = arrays[i].source.bytes ? at : NULL;
        at += round_up(arrays[i].source.bytes, ARRAY_ALIGNMENT);
    }
    return temporary;
}

static bool tensor_pack(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                        struct error *error)
{
    job.rows = (struct range){tensor_first_row(tensor), tensor->rows};
    job.columns = (struct range){tensor_first_column(tensor), tensor->columns};
    job.stored = job.submatrix = tensor->quantized;
    bool is_random = !job.stored.codes;
    struct temporary temporary =
        is_random ? (struct temporary){0} : stored_send(uploader, tensor, &job, error);
    if (!is_random && !temporary.memory)
        return false;
    if (job.target.format == FORMAT_DTYPE)
        widen_launch(&uploader.context->stream, job);
    else
        pack_launch(&uploader.context->stream, job);
    return temporary_release(uploader, temporary, error);
}

bool tensor_place(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                  struct error *error)
{
    const struct packed *target = &job.target;
    if (tensor->quantized.packing != PACKING_NONE)
        return tensor_pack(uploader, tensor, job, error);
    if (target->format != FORMAT_DTYPE)
        return tensor_round(uploader, tensor, job, error);
    enum dtype dtype = uploader.context->stream.dtype;
    uint64_t first = (uint64_t)job.first_output * target->inputs * dtype_bytes(dtype);
    tensor_convert(uploader, tensor, target->codes + first, dtype, target->inputs);
    return true;
}
