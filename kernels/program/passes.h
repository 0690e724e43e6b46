/* The passes that compiler.h describes. Each adds to `compiled`. */
#pragma once

#include "kernels/program/compiler.h"

/* These two return false only if memory ran out. */
bool rows_select(struct compiled *compiled, const struct program *program, struct arena *arena);
bool buffers_assign(struct compiled *compiled, struct storage_rule rule, struct arena *arena);

bool instructions_fuse(struct compiled *compiled, struct arena *arena, struct error *error);
