/* Groups operations into the instructions that compiler.h lists. A value that passes from one
 * operation to the next inside an instruction may never be stored, so it must have no other reader.
 * The input of OP_ROUTE is the exception: it is always stored. */
#include "kernels/program/passes.h"

struct cursor {
    const struct program *program;
    const uint32_t *reader_counts; /* for each value */
    const struct op *next;
};

static bool is_only_reader(const struct cursor *cursor, const struct op *op, value_id value)
{
    return op->in[0] == value && cursor->reader_counts[value] == 1;
}

static bool takes_norm(const struct cursor *cursor, const struct op *op, const struct op *norm)
{
    if (op->kind == OP_ROUTE)
        return op->in[0] == norm->out;
    return op->kind == OP_LINEAR && !op_is_routed(op) && is_only_reader(cursor, op, norm->out);
}

/* These run only as the epilogue of a matmul. */
static bool needs_matmul(enum op_kind kind)
{
    return kind == OP_GATE || kind == OP_ROPE_STORE || kind == OP_SAMPLE;
}

static bool takes_epilogue(const struct op *op, enum op_kind kind)
{
    if (op_is_routed(op))
        return kind == OP_GATE;
    if (op->kind == OP_LINEAR)
        return needs_matmul(kind) || kind == OP_ADD;
    return op->kind == OP_COMBINE && kind == OP_ADD;
}

static bool is_collective(enum op_kind kind)
{
    return kind == OP_ALL_REDUCE || kind == OP_ALL_GATHER;
}

/* Returns false if the next operations make no instruction. Looking ahead is safe, because every
 * program ends in OP_SAMPLE. */
static bool instruction_take(struct cursor *cursor, struct instruction *instruction)
{
    const struct op *op = cursor->next;
    if (op->kind == OP_NORM && takes_norm(cursor, op + 1, op))
        instruction->norm = op++;
    if (needs_matmul(op->kind) || is_collective(op->kind))
        return false;
    instruction->op = op++;
    if (is_collective(op->kind))
        instruction->collective = op++;
    if (takes_epilogue(instruction->op, op->kind) &&
        is_only_reader(cursor, op, instruction_result(instruction)))
        instruction->epilogue = op++;
    cursor->next = op;
    return true;
}

bool instructions_fuse(struct compiled *compiled, struct arena *arena, struct error *error)
{
    const struct program *program = &compiled->program;
    const struct op *end = program->ops + program->op_count;
    uint32_t *reader_counts = arena_new(arena, program->value_count, sizeof *reader_counts);
    compiled->instructions = arena_new(arena, program->op_count, sizeof *compiled->instructions);
    if (arena->failed)
        return error_no_memory(error);
    for (const struct op *op = program->ops; op < end; op++) {
        for (int i = 0; i < OP_INPUTS && op->in[i] != NO_VALUE; i++)
            reader_counts[op->in[i]]++;
    }
    for (struct cursor cursor = {program, reader_counts, program->ops}; cursor.next < end;) {
        if (!instruction_take(&cursor, &compiled->instructions[compiled->instruction_count++]))
            return error_set(error, TROUPE_UNSUPPORTED,
                             "no kernel runs operation %td of the model's program where it stands",
                             cursor.next - program->ops);
    }
    return true;
}
