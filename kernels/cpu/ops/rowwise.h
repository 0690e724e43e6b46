/* Shares out an operation's rows among the threads, and runs OP_NORM, OP_ADD and OP_SCALE so. */
#pragma once

#include "kernels/cpu/state.h"
#include "kernels/range.h"

/* Computes row `to` of the operation's result from row `from` of its inputs. */
typedef void rowwise_fn(const struct cpu *cpu, const struct op *op, uint32_t from, uint32_t to);

/* Takes these rows of the inputs, and writes the result from row 0. */
void rowwise_run(const struct cpu *cpu, const struct op *op, rowwise_fn *run, struct range rows);

/* Every row that the operation's result has in the running step. */
static inline struct range rowwise_all(const struct cpu *cpu, const struct op *op)
{
    return (struct range){0, cpu_row_count(cpu, op->out)};
}

void rowwise_norm(const struct cpu *cpu, const struct op *op, struct range rows);
void rowwise_add(const struct cpu *cpu, const struct op *op);
void rowwise_scale(const struct cpu *cpu, const struct op *op);
