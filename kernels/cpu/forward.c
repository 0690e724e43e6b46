/* Says which values the CPU stores, and hands each instruction to its kernels in ops/. */
#include "kernels/cpu/forward.h"

#include "kernels/cpu/ops/attention.h"
#include "kernels/cpu/ops/experts.h"
#include "kernels/cpu/ops/gemm.h"
#include "kernels/cpu/ops/linear.h"
#include "kernels/cpu/ops/rowwise.h"
#include "kernels/cpu/ops/sampler.h"
#include "kernels/cpu/ops/tokens.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

static struct storage value_storage(const void *context, const struct program *program,
                                    const struct instruction *instruction, const struct op *op)
{
    const struct device_limits *limits = context;
    const struct value *value = &program->values[op->out];
    if (op->kind == OP_LINEAR && !linear_stores_result(instruction))
        return (struct storage){0};
    uint64_t rows = value->rows == ROWS_TOKENS ? limits->step_tokens : limits->max_samples;
    if (instruction_ends_in(instruction, OP_SAMPLE))
        rows = MIN(rows, LOGIT_ROWS);
    if (op->kind == OP_ROUTE)
        return (struct storage){.bytes = experts_routes_bytes(&op->routing, rows)};
    rows *= value->picks;
    return (struct storage){.bytes = rows * workspace_row_stride(value->width) * sizeof(float)};
}

static void values_allocate(struct cpu *cpu, float **buffers)
{
    const struct compiled *compiled = &cpu->compiled;
    for (uint32_t i = 0; i < compiled->buffer_count; i++)
        buffers[i] = workspace_new(&cpu->workspace, compiled->buffers[i].bytes, 1);
    for (value_id value = 0; value < compiled->program.value_count; value++) {
        uint32_t buffer = compiled->value_buffers[value];
        if (buffer != NO_BUFFER)
            cpu->values[value] =
                (struct rows){buffers[buffer], workspace_row_stride(cpu_width(cpu, value))};
    }
}

bool forward_prepare(struct cpu *cpu, struct error *error)
{
    const struct device_limits *limits = &cpu->config.limits;
    struct compiled *compiled = &cpu->compiled;
    struct storage_rule rule = {value_storage, limits};
    if (!compile(compiled, cpu->config.program, rule, &cpu->arena, error))
        return false;
    float **buffers = arena_new(&cpu->arena, compiled->buffer_count, sizeof *buffers);
    cpu->values = arena_new(&cpu->arena, compiled->program.value_count, sizeof *cpu->values);
    cpu->weights = arena_new(&cpu->arena, compiled->program.weight_count, sizeof *cpu->weights);
    cpu->last_tokens = arena_new(&cpu->arena, limits->max_batch, sizeof *cpu->last_tokens);
    if (cpu->arena.failed)
        return error_no_memory(error);

    values_allocate(cpu, buffers);
    cpu->tokens = tokens_new(cpu);
    cpu->gemm_memory = gemm_memory_new(cpu);
    cpu->router_logits = experts_logits_new(cpu);
    cpu->attention = attention_new(cpu);
    cpu->sampler = sampler_new(cpu);
    return !cpu->workspace.failed ||
           error_set(error, TROUPE_NO_MEMORY,
                     "out of host memory for %s of workspace. Use a smaller --step-tokens or "
                     "--max-batch.",
                     byte_size(cpu->workspace.bytes).text);
}

static void linear_instruction_run(struct cpu *cpu, const struct instruction *instruction)
{
    uint32_t rows = cpu_row_count(cpu, instruction->op->out);
    uint32_t most = instruction_ends_in(instruction, OP_SAMPLE) ? LOGIT_ROWS : rows;
    for (uint32_t first = 0; first < rows; first += most) {
        struct range range = {first, MIN(rows - first, most)};
        linear_run(cpu, instruction, range);
        if (instruction_ends_in(instruction, OP_SAMPLE))
            sampler_run(cpu, instruction->epilogue, range);
    }
    if (instruction_ends_in(instruction, OP_ROPE_STORE))
        tokens_rope_store(cpu, instruction->epilogue);
}

void forward_run_instruction(struct cpu *cpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    switch (op->kind) {
    case OP_EMBED:
        tokens_embed(cpu, instruction);
        break;
    case OP_ROPE_TABLE:
        tokens_rope_table(cpu, op);
        break;
    case OP_ATTEND:
        attention_run(cpu, op);
        break;
    case OP_SELECT:
        tokens_select(cpu, op);
        break;
    case OP_NORM:
        rowwise_norm(cpu, op, rowwise_all(cpu, op));
        break;
    case OP_ADD:
        rowwise_add(cpu, op);
        break;
    case OP_SCALE:
        rowwise_scale(cpu, op);
        break;
    case OP_ROUTE:
        experts_route(cpu, instruction);
        break;
    case OP_COMBINE:
        experts_combine(cpu, instruction);
        break;
    default:
        if (op_is_routed(op))
            experts_multiply(cpu, instruction);
        else
            linear_instruction_run(cpu, instruction);
    }
}

void forward_run(struct cpu *cpu)
{
    tokens_list(cpu);
    for (uint32_t i = 0; i < cpu->compiled.instruction_count; i++)
        forward_run_instruction(cpu, &cpu->compiled.instructions[i]);
}
