/* Multiplies a step's rows by a weight of any format. This is the only file of the forward pass
 * that knows of formats. What it does to a row follows from the weight alone; the number of rows
 * only chooses among kernels that give the same bits. */
#include "kernels/cuda/host/gpu.h"

#include "runtime/integer.h"

static bool rounds_inputs(const struct gpu *gpu, const struct weight *weight)
{
    return weight->matrix.format == FORMAT_FP8 && !weight->matrix.keeps_inputs &&
           gpu->context.stream.uses_tensor_cores;
}

/* Whether the tensor cores multiply its quantized weights in the stream's dtype. */
static bool widens(const struct gpu *gpu, const struct weight *weight)
{
    return weight->matrix.format != FORMAT_DTYPE && !rounds_inputs(gpu, weight) &&
           gpu->context.stream.uses_tensor_cores;
}

/* No narrow kernel may take an unpacked matrix, since those read theirs before it is written. */
static bool unpacks_first(const struct gpu *gpu, const struct weight *weight, uint32_t rows)
{
    bool is_4_bit = weight->matrix.format == FORMAT_4_BIT;
    return widens(gpu, weight) && rows > (is_4_bit ? PRODUCT_4_BIT_ROWS : PRODUCT_NARROW_ROWS);
}

/* Of a row, once it is in the weight's order. */
static uint32_t input_width(const struct weight *weight)
{
    return weight->order ? weight->matrix.inputs : weight->width;
}

enum product_output projection_joining(const struct gpu *gpu)
{
    return gpu_is_in_group(gpu) ? PRODUCT_STORE_FLOAT : PRODUCT_ADD_TO_FLOAT;
}

/* ---- At load -------------------------------------------------------------------------------- */

static bool spare_grow(struct gpu *gpu, struct spare *spare, uint64_t bytes, struct error *error)
{
    if (bytes <= spare->bytes)
        return true;
    if (spare->memory)
        context_free(&gpu->context, spare->memory);
    spare->memory = context_allocate(&gpu->context, PLACE_GPU, bytes, "the workspace",
                                     "Lower --step-tokens, or use a smaller model", error);
    spare->bytes = spare->memory ? bytes : 0;
    if (spare->memory)
        cudaMemsetAsync(spare->memory, 0, bytes, gpu->context.stream.handle);
    return spare->memory;
}

bool projection_prepare(struct gpu *gpu, const struct weight *weight, enum weight_kind kind,
                        struct error *error)
{
    struct spares *s = &gpu->spares;
    uint64_t rows = round_up(gpu->config.limits.step_tokens, FP8_ROW_MULTIPLE);
    uint64_t row_bytes = input_width(weight) * dtype_bytes(gpu->device.info.dtype);
    if (weight->order && !spare_grow(gpu, &s->reordered, rows * row_bytes, error))
        return false;
    if (rounds_inputs(gpu, weight))
        return spare_grow(gpu, &s->input_codes, rows * weight->matrix.inputs, error) &&
               spare_grow(gpu, &s->input_scales, rows * sizeof(float), error);
    if (!unpacks_first(gpu, weight, gpu->config.limits.step_tokens))
        return true;
    /* Padding can make a shape that layers_prepare did not foresee. */
    struct product_shape shape = {weight->matrix.outputs, input_width(weight),
                                  kind == WEIGHT_MATRIX ? projection_joining(gpu)
                                                        : PRODUCT_STORE_DTYPE};
    return spare_grow(gpu, &s->unpacked, shape.outputs * row_bytes, error) &&
           (shape.inputs == weight->width ||
            multiplier_prepare(&gpu->multiplier, shape, gpu->config.limits.step_tokens, error));
}

/* ---- In a step ------------------------------------------------------------------------------ */

static struct rms_norm norm_of(const struct gpu *gpu, const struct projection *p)
{
    return (struct rms_norm){
        .residual = gpu->residual,
        .weight = p->norm->vector,
        .samples = p->samples,
        .output = gpu->activations.normed,
        .hidden = gpu->config.shape.hidden,
        .width = gpu->widths.hidden,
        .epsilon = gpu->config.shape.norm_epsilon,
    };
}

/* Returns the rows to multiply, in the stream's dtype and the weight's order. */
static const void *inputs_make(struct gpu *gpu, const struct projection *p)
{
    const struct stream *stream = &gpu->context.stream;
    const struct weight *weight = p->weight;
    const void *inputs = p->norm ? gpu->activations.normed : gpu->inner;
    if (p->norm)
        norm_launch(stream, norm_of(gpu, p), p->rows);
    if (!weight->order)
        return inputs;
    struct reordering reordering = {inputs, gpu->spares.reordered.memory, weight->order,
                                    weight->width, weight->matrix.inputs};
    reorder_launch(stream, reordering, p->rows);
    return reordering.target;
}

static void fp8_multiply(struct gpu *gpu, const struct projection *p, struct packed_product product)
{
    const struct stream *stream = &gpu->context.stream;
    product.inputs =
        (struct fp8_inputs){gpu->spares.input_codes.memory, gpu->spares.input_scales.memory,
                            product.matrix.inputs, p->rows};
    if (p->norm && !p->weight->order)
        norm_round_launch(stream, norm_of(gpu, p), product.inputs);
    else
        inputs_round_launch(stream, inputs_make(gpu, p), input_width(p->weight), product.inputs);
    if (stream->is_hopper)
        product_fp8_hopper_launch(stream, product);
    else
        product_fp8_launch(stream, product);
}

/* On kernels that store gates and ups as they are, and leave their activation to another. */
static void multiply_in_steps(struct gpu *gpu, const struct projection *p,
                              struct packed_product product)
{
    const struct stream *stream = &gpu->context.stream;
    struct product *plain = &product.product;
    if (product.matrix.is_gated)
        plain->output = gpu->activations.projected;
    if (unpacks_first(gpu, p->weight, p->rows)) {
        unpack_launch(stream, product.matrix, gpu->spares.unpacked.memory, plain->shape.inputs);
        plain->matrix = gpu->spares.unpacked.memory;
    }
    if (stream->uses_tensor_cores)
        multiplier_launch(&gpu->multiplier, *plain);
    else
        product_portable_launch(stream, product);
    struct activation activation = {plain->output, product.gate_bias, p->output, gpu->widths.mlp};
    if (product.matrix.is_gated)
        activation_launch(stream, activation, p->rows);
}

static void dtype_multiply(struct gpu *gpu, const struct projection *p,
                           struct packed_product product)
{
    const struct stream *stream = &gpu->context.stream;
    const struct packed *m = &product.matrix;
    product.product.input = inputs_make(gpu, p);
    bool widens_as_it_goes = widens(gpu, p->weight) && !unpacks_first(gpu, p->weight, p->rows);
    if (widens_as_it_goes && m->format == FORMAT_4_BIT)
        product_4_bit_launch(stream, product);
    else if (widens_as_it_goes)
        product_widening_launch(stream, product);
    else if (m->is_gated && multiplier_is_narrow(&gpu->multiplier, p->rows))
        product_gated_launch(stream, product.product, product.gate_bias);
    else
        multiply_in_steps(gpu, p, product);
}

void projection_launch(struct gpu *gpu, struct projection p)
{
    const struct weight *weight = p.weight;
    const struct packed *m = &weight->matrix;
    struct packed_product product = {
        .matrix = *m,
        .product = {{m->outputs, input_width(weight), p.kind}, m->codes, NULL, p.output, p.rows},
        .gate_bias = weight->bias,
    };
    if (rounds_inputs(gpu, weight))
        fp8_multiply(gpu, &p, product);
    else
        dtype_multiply(gpu, &p, product);
    if (weight->bias && p.kind != PRODUCT_STORE_DTYPE)
        bias_launch(&gpu->context.stream, p.output, weight->bias, m->outputs, p.rows);
}
