/* Runs the norm, the matmul and the collective in turn. */
#include "kernels/cpu/ops/linear.h"

#include "kernels/cpu/ops/all_reduce.h"
#include "kernels/cpu/ops/gemm.h"
#include "kernels/cpu/ops/rowwise.h"

/* The epilogue that the matmul's own tasks run, or NULL. */
static const struct op *fused_epilogue(const struct instruction *instruction)
{
    bool is_fused = instruction_ends_in(instruction, OP_GATE) ||
                    (instruction_ends_in(instruction, OP_ADD) && !instruction->collective);
    return is_fused ? instruction->epilogue : NULL;
}

bool linear_stores_result(const struct instruction *instruction)
{
    return !fused_epilogue(instruction) && instruction_result(instruction) == instruction->op->out;
}

/* The host's transport can only add. For an all-gather, each rank fills its own columns and leaves
 * zeros in the rest. */
static void group_gemm_run(struct cpu *cpu, const struct instruction *instruction, struct gemm gemm,
                           uint32_t rows)
{
    struct rows result = gemm.outputs;
    if (instruction->collective->kind == OP_ALL_GATHER)
        gemm.outputs.values += tensor_first_row(
            program_source(&cpu->compiled.program, instruction->op->weights[0])->parts);
    rows_clear(result, rows);
    gemm_run(cpu, &gemm);
    rows_all_reduce(cpu, result, rows);
    if (instruction_ends_in(instruction, OP_ADD))
        rowwise_add(cpu, instruction->epilogue);
}

void linear_run(struct cpu *cpu, const struct instruction *instruction, struct range rows)
{
    const struct op *op = instruction->op;
    const struct op *epilogue = fused_epilogue(instruction);
    if (instruction->norm)
        rowwise_norm(cpu, instruction->norm, rows);
    struct gemm gemm = {
        .weights = &cpu->weights[op->weights[0]],
        .starts = (const uint32_t[]){0, rows.count},
        .weight_count = 1,
        .inputs = rows_from(cpu->values[op->in[0]], instruction->norm ? 0 : rows.first),
        .outputs = cpu->values[epilogue ? epilogue->out : instruction_result(instruction)],
        .epilogue = epilogue,
    };
    if (instruction->collective)
        group_gemm_run(cpu, instruction, gemm, rows.count);
    else
        gemm_run(cpu, &gemm);
}
