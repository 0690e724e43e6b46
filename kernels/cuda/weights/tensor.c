/* Plain numbers are converted as they arrive. A quantized tensor is uploaded as it is stored, into
 * temporary memory, and is packed from there. */
#include "kernels/cuda/weights/tensor.h"

#include "kernels/cuda/transfer.h"
#include "runtime/integer.h"

enum {
    ARRAY_ALIGNMENT = 256,
    WORD_CODES = 8, /* the codes in a word of either 4-bit format; a submatrix has whole words */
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

static uint8_t *temporary_allocate(struct uploader uploader, uint64_t bytes, struct error *error)
{
    return context_allocate(uploader.context, MEMORY_GPU, bytes, "packing a weight",
                            "Use a smaller model or a larger GPU", error);
}

/* First waits for the kernels that use the memory. */
static bool temporary_free(struct uploader uploader, void *memory, struct error *error)
{
    bool finished = context_synchronize(uploader.context, "packing a weight", error);
    context_free(uploader.context, memory);
    return finished;
}

static bool tensor_round(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                         struct error *error)
{
    const struct stream *stream = &uploader.context->stream;
    uint64_t elements = (uint64_t)tensor->rows * tensor->columns;
    uint64_t scales_at = round_up(elements * dtype_bytes(tensor->dtype), ARRAY_ALIGNMENT);
    uint64_t codes_at = scales_at + tensor->rows * sizeof(float);
    uint8_t *memory = temporary_allocate(uploader, codes_at + elements, error);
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
    return temporary_free(uploader, memory, error);
}

static struct range range_of_words(struct range range)
{
    uint32_t first = range.first / WORD_CODES * WORD_CODES;
    return (struct range){first, round_up(range.first + range.count, WORD_CODES) - first};
}

/* The same range of bytes from each of some rows. */
static struct strided_bytes bytes_of_rectangle(const uint8_t *start, size_t row_bytes,
                                               struct range rows, struct range bytes)
{
    return (struct strided_bytes){(const char *)start + rows.first * row_bytes + bytes.first,
                                  bytes.count, row_bytes, 0, (size_t)rows.count * bytes.count};
}

/* Narrows the job's submatrix to its tensor, and returns the submatrix's codes. */
static struct strided_bytes submatrix_select(struct pack_job *job)
{
    const struct quantized *q = &job->stored;
    struct range rows = q->packing == PACKING_AWQ ? range_of_words(job->rows) : job->rows;
    struct range columns = q->packing == PACKING_GPTQ ? range_of_words(job->columns) : job->columns;
    job->submatrix_row = rows.first;
    job->submatrix_column = columns.first;
    job->submatrix.rows = rows.count;
    job->submatrix.columns = columns.count;
    if (q->packing == PACKING_FP8)
        return bytes_of_rectangle(q->codes, q->columns, rows, columns);
    if (q->packing == PACKING_AWQ)
        return bytes_of_rectangle(q->codes, q->rows / 2, columns,
                                  (struct range){rows.first / 2, rows.count / 2});
    return bytes_of_rectangle(
        q->codes, q->rows * sizeof(uint32_t),
        (struct range){columns.first / WORD_CODES, columns.count / WORD_CODES},
        (struct range){rows.first * sizeof(uint32_t), rows.count * sizeof(uint32_t)});
}

static struct strided_bytes bytes_of_array(const uint8_t *start, size_t bytes)
{
    return (struct strided_bytes){(const char *)start, bytes, bytes, 0, start ? bytes : 0};
}

/* Points the job at copies on the GPU, and returns the memory that holds them. */
static uint8_t *stored_send(struct uploader uploader, struct pack_job *job, struct error *error)
{
    struct quantized *q = &job->stored;
    uint64_t scale_count = quantized_scale_count(q);
    const struct {
        const uint8_t **pointer;
        struct strided_bytes source;
    } arrays[] = {
        {&job->submatrix.codes, submatrix_select(job)},
        {&q->scales, bytes_of_array(q->scales, scale_count * dtype_bytes(q->scale_dtype))},
        {&q->zeros, bytes_of_array(q->zeros, scale_count / 2)},
        {&q->groups, bytes_of_array(q->groups, q->columns * sizeof(int32_t))},
    };
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        bytes += round_up(arrays[i].source.bytes, ARRAY_ALIGNMENT);
    uint8_t *memory = temporary_allocate(uploader, bytes, error);
    uint8_t *at = memory;
    for (size_t i = 0; memory && i < COUNT_OF(arrays); i++) {
        upload_send(uploader.upload, uploader.context->stream.handle, at, arrays[i].source);
        *arrays[i].pointer = arrays[i].source.bytes ? at : NULL;
        at += round_up(arrays[i].source.bytes, ARRAY_ALIGNMENT);
    }
    return memory;
}

static bool tensor_pack(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                        struct error *error)
{
    job.rows = (struct range){tensor_first_row(tensor), tensor->rows};
    job.columns = (struct range){tensor_first_column(tensor), tensor->columns};
    job.stored = job.submatrix = tensor->quantized;
    bool is_random = !job.stored.codes;
    uint8_t *memory = is_random ? NULL : stored_send(uploader, &job, error);
    if (!is_random && !memory)
        return false;
    if (job.target.format == FORMAT_DTYPE)
        widen_launch(&uploader.context->stream, job);
    else
        pack_launch(&uploader.context->stream, job);
    return is_random || temporary_free(uploader, memory, error);
}

bool tensor_place(struct uploader uploader, const struct tensor *tensor, struct pack_job job,
                  struct error *error)
{
    const struct packed *target = &job.target;
    if (tensor->quantized.packing != PACKING_NONE)
        return tensor_pack(uploader, tensor, job, error);
    if (target->format == FORMAT_FP8)
        return tensor_round(uploader, tensor, job, error);
    enum dtype dtype = uploader.context->stream.dtype;
    uint64_t first = (uint64_t)job.first_output * target->inputs * dtype_bytes(dtype);
    tensor_convert(uploader, tensor, target->codes + first, dtype, target->inputs);
    return true;
}
