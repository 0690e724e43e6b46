/* Picks the kernels for a weight's format. No other file of the forward pass knows of formats. The
 * arithmetic on a row follows from the weight alone, and the number of rows only chooses among
 * kernels that give the same bits. */
#include "kernels/cuda/gemm/linear.h"

#include "kernels/cuda/forward/rows.h"
#include "kernels/cuda/weights/pack.h"
#include "runtime/integer.h"

static bool rounds_inputs(const struct gpu *gpu, const struct weight *weight)
{
    return weight->matrix.format == FORMAT_FP8 && !weight->matrix.keeps_inputs &&
           gpu->context.stream.uses_tensor_cores;
}

/* Whether the weight is quantized, and the tensor cores multiply it in the stream's dtype. */
static bool widens(const struct gpu *gpu, const struct weight *weight)
{
    return weight->matrix.format != FORMAT_DTYPE && !rounds_inputs(gpu, weight) &&
           gpu->context.stream.uses_tensor_cores;
}

/* An unpacked matrix must never go to a narrow kernel, which reads its matrix before pdl_wait. */
static bool unpacks_first(const struct gpu *gpu, const struct weight *weight, uint32_t rows)
{
    bool is_4_bit = weight->matrix.format == FORMAT_4_BIT;
    return widens(gpu, weight) && rows > (is_4_bit ? GEMM_4_BIT_ROWS : GEMM_NARROW_ROWS);
}

/* The width of an input row, once its columns are in the weight's order. */
static uint32_t input_width(const struct weight *weight)
{
    return weight->order ? weight->matrix.inputs : weight->width;
}

/* ---- At load --------------------------------------------------------------------------------- */

static bool scratch_grow(struct gpu *gpu, struct scratch_buffer *buffer, uint64_t bytes,
                         struct error *error)
{
    if (bytes <= buffer->bytes)
        return true;
    if (buffer->memory)
        context_free(&gpu->context, buffer->memory);
    buffer->memory = context_allocate(&gpu->context, MEMORY_GPU, bytes, "the workspace",
                                      "Lower --step-tokens, or use a smaller model", error);
    buffer->bytes = buffer->memory ? bytes : 0;
    if (buffer->memory)
        cudaMemsetAsync(buffer->memory, 0, bytes, gpu->context.stream.handle);
    return buffer->memory;
}

bool linear_prepare(struct gpu *gpu, const struct weight *weight, struct error *error)
{
    struct format_scratch *s = &gpu->scratch;
    uint64_t rows = round_up(gpu->config.limits.step_tokens, FP8_ROW_MULTIPLE);
    uint64_t row_bytes = input_width(weight) * dtype_bytes(gpu->device.info.dtype);
    if (weight->stack)
        return !weight->order ||
               scratch_grow(gpu, &s->reordered, rows * weight->stack->picks * row_bytes, error);
    if (weight->order && !scratch_grow(gpu, &s->reordered, rows * row_bytes, error))
        return false;
    if (rounds_inputs(gpu, weight))
        return scratch_grow(gpu, &s->input_codes, rows * weight->matrix.inputs, error) &&
               scratch_grow(gpu, &s->input_scales, rows * sizeof(float), error);
    if (!unpacks_first(gpu, weight, gpu->config.limits.step_tokens))
        return true;
    /* Padding can make a shape that the program does not have. */
    struct gemm_shape shape = {weight->matrix.outputs, input_width(weight), weight->output};
    return scratch_grow(gpu, &s->unpacked, shape.outputs * row_bytes, error) &&
           (shape.inputs == weight->width ||
            gemm_dispatch_prepare(&gpu->gemm_dispatch, shape, gpu->config.limits.step_tokens,
                                  error));
}

/* ---- In a step ------------------------------------------------------------------------------- */

/* Returns the rows to multiply, in the stream's dtype and the weight's order. */
static const void *inputs_make(struct gpu *gpu, const struct linear *linear)
{
    const struct stream *stream = &gpu->context.stream;
    const struct weight *weight = linear->weight;
    const void *inputs = linear->norm.weight ? linear->norm.output : linear->input;
    if (linear->norm.weight)
        forward_rows_queue_norm(gpu, linear->norm, linear->rows);
    forward_rows_flush(gpu);
    if (!weight->order)
        return inputs;
    struct reordering reordering = {inputs, gpu->scratch.reordered.memory, weight->order,
                                    weight->width, weight->matrix.inputs};
    reorder_launch(stream, reordering, linear->rows);
    return reordering.target;
}

static void fp8_multiply(struct gpu *gpu, const struct linear *linear, struct packed_gemm gemm)
{
    const struct stream *stream = &gpu->context.stream;
    gemm.inputs =
        (struct fp8_inputs){gpu->scratch.input_codes.memory, gpu->scratch.input_scales.memory,
                            gemm.matrix.inputs, linear->rows};
    forward_rows_flush(gpu);
    if (linear->norm.weight && !linear->weight->order)
        norm_round_launch(stream, linear->norm, gemm.inputs);
    else
        inputs_round_launch(stream, inputs_make(gpu, linear), input_width(linear->weight),
                            gemm.inputs);
    if (stream->is_hopper)
        gemm_fp8_hopper_launch(stream, gemm);
    else
        gemm_fp8_launch(stream, gemm);
}

void linear_unfused_launch(const struct gpu *gpu, struct packed_gemm gemm, void *gate_up)
{
    const struct stream *stream = &gpu->context.stream;
    struct gating gating = {gate_up, NULL, gemm.gemm.output, gemm.matrix.outputs / 2,
                            gemm.matrix.activation};
    /* The activation adds the bias, unless only the GEMM knows each row's expert. */
    if (!gemm.groups.tiles) {
        gating.bias = gemm.bias;
        gemm.bias = NULL;
    }
    if (gemm.matrix.is_gated)
        gemm.gemm.output = gate_up;
    if (stream->uses_tensor_cores)
        gemm_dispatch_launch(&gpu->gemm_dispatch, gemm.gemm);
    else
        gemm_portable_launch(stream, gemm);
    if (gemm.matrix.is_gated)
        activation_launch(stream, gating, gemm.gemm.rows);
}

static void matrix_unpack(const struct gpu *gpu, struct packed_gemm *gemm)
{
    unpack_launch(&gpu->context.stream, gemm->matrix, gpu->scratch.unpacked.memory,
                  gemm->gemm.shape.inputs);
    gemm->gemm.matrix = gpu->scratch.unpacked.memory;
    gemm->matrix.format = FORMAT_DTYPE;
    gemm->matrix.inputs = gemm->gemm.shape.inputs;
}

static void dtype_multiply(struct gpu *gpu, const struct linear *linear, struct packed_gemm gemm)
{
    const struct stream *stream = &gpu->context.stream;
    const struct gemm_dispatch *dispatch = &gpu->gemm_dispatch;
    const struct packed *m = &gemm.matrix;
    gemm.gemm.input = inputs_make(gpu, linear);
    if (unpacks_first(gpu, linear->weight, linear->rows))
        matrix_unpack(gpu, &gemm);
    bool widens_as_it_goes = m->format != FORMAT_DTYPE && stream->uses_tensor_cores;
    if (widens_as_it_goes && m->format == FORMAT_4_BIT)
        gemm_4_bit_launch(stream, gemm);
    else if (widens_as_it_goes || gemm_dispatch_is_narrow(dispatch, linear->rows))
        gemm_narrow_packed_launch(stream, gemm);
    else if (gemm_dispatch_is_hopper(dispatch, gemm.gemm))
        gemm_hopper_launch(stream, gemm);
    else
        linear_unfused_launch(gpu, gemm, linear->gate_up);
}

struct packed_gemm linear_gemm(const struct weight *weight, const void *input, void *output,
                               uint32_t rows)
{
    const struct packed *m = &weight->matrix;
    return (struct packed_gemm){
        .matrix = *m,
        .gemm = {{m->outputs, input_width(weight), weight->output}, m->codes, input, output, rows},
        .bias = m->is_gated || weight->stack ? weight->bias : NULL,
    };
}

void linear_launch(struct gpu *gpu, struct linear linear)
{
    const struct weight *weight = linear.weight;
    struct packed_gemm gemm = linear_gemm(weight, NULL, linear.output, linear.rows);
    if (rounds_inputs(gpu, weight))
        fp8_multiply(gpu, &linear, gemm);
    else
        dtype_multiply(gpu, &linear, gemm);
    if (weight->bias && weight->output != GEMM_STORE_DTYPE)
        bias_launch(&gpu->context.stream, linear.output, weight->bias, gemm.matrix.outputs,
                    linear.rows);
}
