/* Compiles a program for a back end, in three passes:
 *  1. select_rows.c drops the rows that are not sampled, as soon as nothing depends on them.
 *  2. fusion.c groups operations into instructions.
 *  3. buffers.c gives each value a buffer, which it shares with values that live at other times.
 * No pass looks at a step, so no choice here can make a token's bits depend on its batch. */
#pragma once

#include "kernels/program.h"

#define NO_BUFFER UINT32_MAX

/* Consecutive operations that a back end runs as one, with as few kernels as it can. The forms are:
 *
 *     [NORM] LINEAR [collective] [GATE, ADD, ROPE_STORE or SAMPLE]
 *     [NORM] ROUTE
 *     LINEAR by experts [GATE]
 *     COMBINE [ALL_REDUCE] [ADD]
 *     EMBED [ALL_REDUCE]
 *     ROPE_TABLE, NORM, ADD, SCALE, ATTEND or SELECT
 *
 * A LINEAR with no epilogue gives float32. Any member but `op` may be NULL. */
struct instruction {
    const struct op *norm; /* normalizes the input of `op` */
    const struct op *op;
    const struct op *collective;
    const struct op *epilogue;
};

/* What a back end needs to store one value. */
struct storage {
    uint64_t bytes;       /* 0 if a fused kernel never stores it */
    uint32_t sharing_key; /* a value shares a buffer only with values of the same key */
};

struct storage_rule {
    /* Returns the storage for the result of `op`, which is one of the instruction's operations. */
    struct storage (*of)(const void *context, const struct program *program,
                         const struct instruction *instruction, const struct op *op);
    const void *context;
};

struct compiled {
    struct program program; /* as rewritten; instructions point into it */
    struct instruction *instructions;
    uint32_t instruction_count;
    struct storage *buffers;
    uint32_t buffer_count;
    uint32_t *value_buffers; /* for each value, the index of its buffer, or NO_BUFFER */
};

/* The result lives in the arena, and refers to the program. */
bool compile(struct compiled *compiled, const struct program *program, struct storage_rule rule,
             struct arena *arena, struct error *error);

static inline bool instruction_ends_in(const struct instruction *instruction, enum op_kind kind)
{
    return instruction->epilogue && instruction->epilogue->kind == kind;
}

static inline const struct op *instruction_first(const struct instruction *instruction)
{
    return instruction->norm ? instruction->norm : instruction->op;
}

static inline const struct op *instruction_last(const struct instruction *instruction)
{
    if (instruction->epilogue)
        return instruction->epilogue;
    return instruction->collective ? instruction->collective : instruction->op;
}

/* The value that the epilogue reads. */
static inline value_id instruction_result(const struct instruction *instruction)
{
    return instruction->collective ? instruction->collective->out : instruction->op->out;
}
