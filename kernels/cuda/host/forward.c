/* Turns each instruction of the compiled program into a few launches. The launches depend on the
 * size of the step and never on its contents, so they can be recorded in a graph. */
#include "kernels/cuda/host/forward.h"

#include "kernels/cuda/collective/combine.h"
#include "kernels/cuda/gemm/linear.h"
#include "kernels/cuda/host/forward_attention.h"
#include "kernels/cuda/host/values.h"
#include "runtime/integer.h"

/* ---- At open --------------------------------------------------------------------------------- */

static enum gemm_output gemm_output_of(const struct gpu *gpu, const struct instruction *instruction)
{
    if (value_of(gpu, instruction->op->out)->type == VALUE_ACTIVATION)
        return GEMM_STORE_DTYPE;
    return gemm_adds(instruction) ? GEMM_ADD_TO_FLOAT : GEMM_STORE_FLOAT;
}

bool forward_prepare(struct gpu *gpu, struct error *error)
{
    const struct device_limits *limits = &gpu->config.limits;
    struct compiled *compiled = &gpu->compiled;
    if (!gpu_compile(compiled, &gpu->config, gpu->device.info.dtype, &gpu->context.arena, error))
        return false;
    gpu->weights =
        arena_new(&gpu->context.arena, compiled->program.weight_count, sizeof *gpu->weights);
    if (!gpu->weights)
        return error_no_memory(error);
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        const struct op *op = instruction->op;
        if (op->kind != OP_LINEAR)
            continue;
        struct gemm_shape shape = {gemm_outputs(&compiled->program, instruction),
                                   row_width(gpu, op->in[0]), gemm_output_of(gpu, instruction)};
        gpu->weights[op->weights[0]].output = shape.output;
        /* The last layer runs on the sampled rows only, but shares the others' choices. */
        bool is_head = instruction_ends_in(instruction, OP_SAMPLE);
        if (!gemm_dispatch_prepare(&gpu->gemm_dispatch, shape,
                                   is_head ? limits->max_samples : limits->step_tokens, error))
            return false;
    }
    return true;
}

/* ---- The other instructions ------------------------------------------------------------------ */

static void embed_launch(struct gpu *gpu, const struct instruction *instruction, uint32_t rows)
{
    const struct op *op = instruction->op;
    const struct tensor *shard = program_source(&gpu->compiled.program, op->weights[0])->parts;
    float *output = gpu->values[op->out];
    struct embedding embedding = {
        .rows = gpu->step.rows,
        .last_tokens = gpu->sampler.last_tokens,
        .table = gpu->weights[op->weights[0]].matrix.codes,
        .output = instruction->collective ? group_all_reduce_input(&gpu->group, rows) : output,
        .width = row_width(gpu, op->out),
        .tokens = {tensor_first_row(shard), shard->rows},
        .scale = op->scale,
    };
    embedding_launch(&gpu->context.stream, embedding, rows);
    if (instruction->collective)
        group_all_reduce(&gpu->group, output, rows, NULL);
}

/* With as many samples as rows, as in a graph, dropping rows would save nothing. OP_SELECT then
 * passes its input on, and the norm before the logits puts the rows in the samples' order. */
static bool keeps_all_rows(const struct gpu *gpu)
{
    return gpu->step.size.samples == gpu->step.size.rows;
}

static void select_launch(struct gpu *gpu, const struct op *op, uint32_t rows)
{
    void *input = gpu->values[op->in[0]];
    if (keeps_all_rows(gpu)) {
        gpu->values[op->out] = input;
        return;
    }
    const struct stream *stream = &gpu->context.stream;
    bool is_float = value_of(gpu, op->out)->type == VALUE_FLOAT32;
    uint32_t size = is_float ? sizeof(float) : dtype_bytes(stream->dtype);
    struct gather gather = {gpu->step.samples, input,
                            gpu->buffers[gpu->compiled.value_buffers[op->out]],
                            row_width(gpu, op->out) * size};
    gather_launch(stream, gather, rows);
    gpu->values[op->out] = gather.target;
}

static struct rms_norm norm_of(const struct gpu *gpu, const struct instruction *instruction)
{
    const struct op *op = instruction->norm;
    if (!op)
        return (struct rms_norm){0};
    bool takes_samples = instruction_ends_in(instruction, OP_SAMPLE) && keeps_all_rows(gpu);
    return (struct rms_norm){
        .input = gpu->values[op->in[0]],
        .weight = vector_of(gpu, op->weights[0]),
        .samples = takes_samples ? gpu->step.samples : NULL,
        .output = gpu->values[op->out],
        .size = value_of(gpu, op->out)->width,
        .width = row_width(gpu, op->out),
        .epsilon = op->epsilon,
        .scale = op->scale,
    };
}

/* Where the matmul kernel writes. */
static void *gemm_target(const struct gpu *gpu, const struct instruction *instruction,
                         uint32_t rows)
{
    const struct op *collective = instruction->collective;
    if (collective && collective->kind == OP_ALL_REDUCE)
        return group_all_reduce_input(&gpu->group, rows);
    if (collective)
        return group_logit_part(&gpu->group, rows);
    bool is_fused = gemm_adds(instruction) || instruction_ends_in(instruction, OP_GATE);
    return gpu->values[is_fused ? instruction->epilogue->out : instruction->op->out];
}

static void linear_instruction_launch(struct gpu *gpu, const struct instruction *instruction,
                                      uint32_t rows)
{
    const struct op *op = instruction->op;
    const struct op *epilogue = instruction->epilogue;
    struct linear linear = {
        .norm = norm_of(gpu, instruction),
        .input = gpu->values[op->in[0]],
        .weight = &gpu->weights[op->weights[0]],
        .output = gemm_target(gpu, instruction, rows),
        .gate_up = gpu->values[op->out],
        .rows = rows,
    };
    linear_launch(gpu, linear);

    const struct stream *stream = &gpu->context.stream;
    if (epilogue->kind == OP_ROPE_STORE)
        rope_launch(stream, forward_rope(gpu, instruction));
    else if (epilogue->kind == OP_SAMPLE && instruction->collective)
        group_all_gather_logits(&gpu->group, gpu->values[epilogue->in[0]], rows);
    else if (epilogue->kind == OP_ADD && instruction->collective)
        group_all_reduce(&gpu->group, gpu->values[epilogue->out], rows, epilogue);
    else if (epilogue->kind == OP_ADD && !gemm_adds(instruction))
        add_launch(stream, gpu->values[epilogue->out], linear.output,
                   (size_t)rows * row_width(gpu, op->out), epilogue->scale);
}

static void instruction_launch(struct gpu *gpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    uint32_t rows = row_count(gpu, op->out);
    if (rows == 0)
        return;
    switch (op->kind) {
    case OP_EMBED:
        embed_launch(gpu, instruction, rows);
        break;
    case OP_ROPE_TABLE:
        forward_rope_table(gpu, op);
        break;
    case OP_ATTEND:
        forward_attend(gpu, forward_attention(gpu, op));
        break;
    case OP_SELECT:
        select_launch(gpu, op, rows);
        break;
    default:
        linear_instruction_launch(gpu, instruction, rows);
    }
}

void forward_launch(struct gpu *gpu)
{
    for (uint32_t i = 0; i < gpu->compiled.instruction_count; i++)
        instruction_launch(gpu, &gpu->compiled.instructions[i]);
}
