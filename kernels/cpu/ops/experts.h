/* A mixture of experts: OP_ROUTE, OP_LINEAR by experts, and OP_COMBINE. */
#pragma once

#include "kernels/cpu/state.h"

/* Allocates room for the logits of any router. Failure shows in the device's workspace. */
struct rows experts_logits_new(struct cpu *cpu);
/* The size of the routes of this many rows. */
uint64_t experts_routes_bytes(const struct routing *routing, uint64_t rows);

/* Each of these runs a whole instruction. */
void experts_route(struct cpu *cpu, const struct instruction *instruction);
void experts_multiply(struct cpu *cpu, const struct instruction *instruction);
void experts_combine(struct cpu *cpu, const struct instruction *instruction);
