/* Turns each instruction of the compiled program into a few launches. The launches depend on the
 * size of the step and never on its contents, so they can be recorded in a graph. */
#include "kernels/cuda/forward/forward.h"

#include "kernels/cuda/forward/attention.h"
#include "kernels/cuda/forward/experts.h"
#include "kernels/cuda/forward/rows.h"
#include "kernels/cuda/forward/values.h"
#include "kernels/cuda/gemm/linear.h"
#include "runtime/integer.h"

/* ---- At open --------------------------------------------------------------------------------- */

static enum gemm_output gemm_output_of(const struct gpu *gpu, const struct instruction *instruction)
{
    if (value_of(gpu, instruction->op->out)->type == VALUE_ACTIVATION)
        return GEMM_STORE_DTYPE;
    return gemm_adds(instruction) ? GEMM_ADD_TO_FLOAT : GEMM_STORE_FLOAT;
}

static bool matmul_prepare(struct gpu *gpu, const struct instruction *instruction,
                           struct error *error)
{
    const struct device_limits *limits = &gpu->config.limits;
    const struct op *op = instruction->op;
    struct gemm_shape shape = {gemm_outputs(&gpu->compiled.program, instruction),
                               row_width(gpu, op->in[0]), gemm_output_of(gpu, instruction)};
    struct weight *weight = &gpu->weights[op->weights[0]];
    weight->output = shape.output;
    weight->activation = instruction_last(instruction)->activation;
    if (op_is_routed(op))
        return forward_experts_prepare(gpu, op, error);
    /* The last layer runs on the sampled rows only, but shares the others' choices. */
    bool is_head = instruction_ends_in(instruction, OP_SAMPLE);
    return gemm_dispatch_prepare(&gpu->gemm_dispatch, shape,
                                 is_head ? limits->max_samples : limits->step_tokens, error);
}

bool forward_prepare(struct gpu *gpu, struct error *error)
{
    struct compiled *compiled = &gpu->compiled;
    if (!gpu_compile(compiled, &gpu->config, gpu->device.info.dtype, &gpu->context.arena, error))
        return false;
    gpu->weights =
        arena_new(&gpu->context.arena, compiled->program.weight_count, sizeof *gpu->weights);
    if (!gpu->weights)
        return error_no_memory(error);
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        if (instruction->op->kind == OP_LINEAR && !matmul_prepare(gpu, instruction, error))
            return false;
    }
    return true;
}

/* ---- In a step ------------------------------------------------------------------------------- */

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
    if (!instruction->norm)
        return (struct rms_norm){0};
    struct rms_norm norm = forward_norm(gpu, instruction->norm);
    if (instruction_ends_in(instruction, OP_SAMPLE) && keeps_all_rows(gpu))
        norm.samples = gpu->step.samples;
    return norm;
}

/* Where the kernel of an OP_LINEAR or OP_COMBINE writes. */
static void *target_of(const struct gpu *gpu, const struct instruction *instruction, uint32_t rows)
{
    const struct op *collective = instruction->collective;
    if (collective && collective->kind == OP_ALL_REDUCE)
        return group_all_reduce_input(&gpu->group, rows);
    if (collective)
        return group_logit_part(&gpu->group, rows);
    bool is_fused = gemm_adds(instruction) || instruction_ends_in(instruction, OP_GATE);
    return gpu->values[is_fused ? instruction->epilogue->out : instruction->op->out];
}

/* Launches an instruction's OP_ALL_REDUCE and OP_ADD, if it has them. */
static void sum_finish(struct gpu *gpu, const struct instruction *instruction, uint32_t rows)
{
    const struct op *add = instruction->epilogue;
    void *sum = gpu->values[instruction_last(instruction)->out];
    if (instruction->collective) {
        forward_rows_flush(gpu);
        group_all_reduce(&gpu->group, sum, rows, add);
    } else if (add && !gemm_adds(instruction)) {
        forward_rows_queue(gpu, add, sum);
    }
}

static void logits_finish(struct gpu *gpu, const struct instruction *instruction, uint32_t rows)
{
    const struct op *sample = instruction->epilogue;
    float *logits = gpu->values[sample->in[0]];
    if (instruction->collective)
        group_all_gather_logits(&gpu->group, logits, rows);
    if (sample->soft_cap > 0)
        soft_cap_launch(&gpu->context.stream, logits, sample->soft_cap,
                        row_width(gpu, sample->in[0]), rows);
}

static void linear_instruction_launch(struct gpu *gpu, const struct instruction *instruction,
                                      uint32_t rows)
{
    const struct op *op = instruction->op;
    struct linear linear = {
        .norm = norm_of(gpu, instruction),
        .input = gpu->values[op->in[0]],
        .weight = &gpu->weights[op->weights[0]],
        .output = target_of(gpu, instruction, rows),
        .gate_up = gpu->values[op->out],
        .rows = rows,
    };
    linear_launch(gpu, linear);
    if (instruction_ends_in(instruction, OP_ROPE_STORE))
        rope_launch(&gpu->context.stream, forward_rope(gpu, instruction));
    else if (instruction_ends_in(instruction, OP_SAMPLE))
        logits_finish(gpu, instruction, rows);
    else if (!instruction_ends_in(instruction, OP_GATE))
        sum_finish(gpu, instruction, rows);
}

/* An instruction that cannot add to a chain. */
static void lone_launch(struct gpu *gpu, const struct instruction *instruction, uint32_t rows)
{
    const struct op *op = instruction->op;
    forward_rows_flush(gpu);
    if (op->kind == OP_EMBED)
        embed_launch(gpu, instruction, rows);
    else if (op->kind == OP_ROPE_TABLE)
        forward_rope_table(gpu, op);
    else if (op->kind == OP_ATTEND)
        forward_attend(gpu, forward_attention(gpu, op));
    else
        select_launch(gpu, op, rows);
}

static void instruction_launch(struct gpu *gpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    uint32_t rows = row_count(gpu, op->out);
    if (rows == 0)
        return;
    switch (op->kind) {
    case OP_LINEAR:
        if (op_is_routed(op))
            forward_experts(gpu, instruction);
        else
            linear_instruction_launch(gpu, instruction, rows);
        break;
    case OP_ROUTE:
        forward_route(gpu, instruction);
        break;
    case OP_NORM:
    case OP_ADD:
    case OP_SCALE:
    case OP_COMBINE:
        forward_rows_queue(gpu, op, target_of(gpu, instruction, rows));
        sum_finish(gpu, instruction, rows);
        break;
    default:
        lone_launch(gpu, instruction, rows);
    }
}

void forward_launch(struct gpu *gpu)
{
    for (uint32_t i = 0; i < gpu->compiled.instruction_count; i++)
        instruction_launch(gpu, &gpu->compiled.instructions[i]);
    forward_rows_flush(gpu);
}
