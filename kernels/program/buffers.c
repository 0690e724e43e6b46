/* Gives each stored value a buffer. A buffer is free again after the last instruction that uses its
 * value, so the workspace does not grow with the number of layers. */
#include "kernels/program/passes.h"

#include "runtime/integer.h"

struct assignment {
    struct compiled *compiled;
    uint32_t *last_uses;  /* for each value, an instruction's index */
    uint32_t *busy_until; /* for each buffer, the last use of its latest value */
};

static void last_uses_find(const struct assignment *assignment)
{
    const struct compiled *compiled = assignment->compiled;
    uint32_t *last_uses = assignment->last_uses;
    for (uint32_t i = compiled->instruction_count; i-- > 0;) {
        const struct instruction *instruction = &compiled->instructions[i];
        for (const struct op *op = instruction_first(instruction);
             op <= instruction_last(instruction); op++) {
            /* A back end with no rows to drop may use the input of OP_SELECT as its result. */
            uint32_t use = op->kind == OP_SELECT ? MAX(i, last_uses[op->out]) : i;
            const value_id used[] = {op->in[0], op->in[1], op->in[2], op->out};
            for (size_t j = 0; j < COUNT_OF(used); j++) {
                if (used[j] != NO_VALUE)
                    last_uses[used[j]] = MAX(last_uses[used[j]], use);
            }
        }
    }
}

/* The best buffer is the smallest that is large enough, or else the one that has to grow least. */
static bool fits_better(uint64_t bytes, uint64_t other_bytes, uint64_t wanted)
{
    if (other_bytes < wanted)
        return bytes > other_bytes;
    return bytes >= wanted && bytes < other_bytes;
}

static uint32_t buffer_take(const struct assignment *assignment, struct storage wanted,
                            uint32_t instruction)
{
    struct compiled *compiled = assignment->compiled;
    struct storage *buffers = compiled->buffers;
    uint32_t best = NO_BUFFER;
    for (uint32_t i = 0; i < compiled->buffer_count; i++) {
        bool is_free =
            assignment->busy_until[i] < instruction && buffers[i].sharing_key == wanted.sharing_key;
        if (is_free &&
            (best == NO_BUFFER || fits_better(buffers[i].bytes, buffers[best].bytes, wanted.bytes)))
            best = i;
    }
    if (best == NO_BUFFER)
        best = compiled->buffer_count++;
    buffers[best] = (struct storage){MAX(buffers[best].bytes, wanted.bytes), wanted.sharing_key};
    return best;
}

bool buffers_assign(struct compiled *compiled, struct storage_rule rule, struct arena *arena)
{
    uint32_t values = compiled->program.value_count;
    struct assignment assignment = {compiled, arena_new(arena, values, sizeof(uint32_t)),
                                    arena_new(arena, values, sizeof(uint32_t))};
    compiled->buffers = arena_new(arena, values, sizeof *compiled->buffers);
    compiled->value_buffers = arena_new(arena, values, sizeof *compiled->value_buffers);
    if (arena->failed)
        return false;
    last_uses_find(&assignment);
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        for (const struct op *op = instruction_first(instruction);
             op <= instruction_last(instruction); op++) {
            if (op->out == NO_VALUE || op_is_in_place(op))
                continue;
            struct storage wanted = rule.of(rule.context, &compiled->program, instruction, op);
            uint32_t buffer = wanted.bytes ? buffer_take(&assignment, wanted, i) : NO_BUFFER;
            compiled->value_buffers[op->out] = buffer;
            if (buffer != NO_BUFFER)
                assignment.busy_until[buffer] = assignment.last_uses[op->out];
        }
    }
    return true;
}
