/* The operations that work on one token at a time. */
#pragma once

#include "kernels/cpu/weight.h"

/* Allocates the array that tokens_list fills. Failure shows in the device's workspace. */
struct token *tokens_new(struct cpu *cpu);
/* Before a step's first instruction: finds each row's token and position. */
void tokens_list(struct cpu *cpu);

/* Also runs the instruction's collective, if it has one. */
void tokens_embed(struct cpu *cpu, const struct instruction *instruction);
void tokens_rope_table(struct cpu *cpu, const struct op *op);
void tokens_rope_store(struct cpu *cpu, const struct op *op);
void tokens_select(struct cpu *cpu, const struct op *op);
