/* Runs the passes in order. */
#include "kernels/program/passes.h"

bool compile(struct compiled *compiled, const struct program *program, struct storage_rule rule,
             struct arena *arena, struct error *error)
{
    *compiled = (struct compiled){0};
    if (!rows_select(compiled, program, arena))
        return error_no_memory(error);
    if (!instructions_fuse(compiled, arena, error))
        return false;
    return buffers_assign(compiled, rule, arena) || error_no_memory(error);
}
