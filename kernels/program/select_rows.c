/* Attention is the only operation in which one row affects another. So after the last attention,
 * only the sampled rows are computed: in a prefill chunk that is one row, or none. */
#include "kernels/program/passes.h"

static const struct op *last_attention(const struct program *program)
{
    const struct op *op = &program->ops[program->op_count - 1];
    while (op->kind != OP_ATTEND)
        op--;
    return op;
}

static bool is_used_after(const struct program *program, const struct op *op, value_id value)
{
    while (++op < program->ops + program->op_count) {
        if (op_reads(op, value) || op->out == value)
            return true;
    }
    return false;
}

bool rows_select(struct compiled *compiled, const struct program *program, struct arena *arena)
{
    struct rewrite rewrite;
    if (!rewrite_begin(&rewrite, &compiled->program, program, arena))
        return false;
    const struct op *attention = last_attention(program);
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        rewrite_op(&rewrite, op);
        /* Values are numbered in the order in which they are made. */
        for (value_id value = 0; op == attention && value <= op->out; value++) {
            if (is_used_after(program, op, value))
                rewrite.values[value] = program_select(rewrite.to, rewrite.values[value]);
        }
    }
    return !arena->failed;
}
