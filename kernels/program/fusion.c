/* Groups operations into instructions: [NORM] LINEAR [collective] [epilogue], or one other
 * operation. A value that passes from one operation to the next inside an instruction may never be
 * stored, so it must have no other reader. */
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

static bool is_epilogue(enum op_kind kind)
{
    return kind == OP_GATE || kind == OP_ADD || kind == OP_ROPE_STORE || kind == OP_SAMPLE;
}

static bool runs_alone(enum op_kind kind)
{
    return kind == OP_EMBED || kind == OP_ROPE_TABLE || kind == OP_ATTEND || kind == OP_SELECT;
}

/* Returns false if the next operations make no instruction. Looking ahead is safe, because every
 * program ends in OP_SAMPLE. */
static bool instruction_take(struct cursor *cursor, struct instruction *instruction)
{
    const struct op *op = cursor->next;
    if (op->kind == OP_NORM && op[1].kind == OP_LINEAR && is_only_reader(cursor, op + 1, op->out))
        instruction->norm = op++;
    if (op->kind != OP_LINEAR && !runs_alone(op->kind))
        return false;
    instruction->op = op++;
    if (op->kind == OP_ALL_REDUCE || op->kind == OP_ALL_GATHER)
        instruction->collective = op++;
    if (instruction->op->kind == OP_LINEAR) {
        if (!is_epilogue(op->kind) || !is_only_reader(cursor, op, instruction_result(instruction)))
            return false;
        instruction->epilogue = op++;
    }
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
        for (int i = 0; i < 2 && op->in[i] != NO_VALUE; i++)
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
