/* A task takes a few whole rows. */
#include "kernels/cpu/ops/rowwise.h"

#include "kernels/cpu/weight.h"
#include "runtime/integer.h"

enum {
    TASK_ROWS = 16,
};

struct rowwise_job {
    const struct cpu *cpu;
    const struct op *op;
    rowwise_fn *run;
    struct range rows;
};

static void rowwise_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct rowwise_job *job = context;
    uint32_t end = MIN((task + 1) * TASK_ROWS, job->rows.count);
    for (uint32_t row = task * TASK_ROWS; row < end; row++)
        job->run(job->cpu, job->op, job->rows.first + row, row);
}

void rowwise_run(const struct cpu *cpu, const struct op *op, rowwise_fn *run, struct range rows)
{
    struct rowwise_job job = {cpu, op, run, rows};
    thread_pool_run(cpu->thread_pool, rowwise_task, &job, divide_up(rows.count, TASK_ROWS));
}

static void row_norm(const struct cpu *cpu, const struct op *op, uint32_t from, uint32_t to)
{
    uint32_t width = cpu_width(cpu, op->out);
    float *output = rows_at(cpu->values[op->out], to);
    cpu->simd->normalize(output, rows_at(cpu->values[op->in[0]], from),
                         cpu->weights[op->weights[0]].scales, width, op->epsilon);
    if (op->scale != 1)
        cpu->simd->scale(output, output, op->scale, width);
}

void rowwise_norm(const struct cpu *cpu, const struct op *op, struct range rows)
{
    rowwise_run(cpu, op, row_norm, rows);
}

static void row_add(const struct cpu *cpu, const struct op *op, uint32_t from, uint32_t to)
{
    cpu->simd->add(rows_at(cpu->values[op->out], to), rows_at(cpu->values[op->in[0]], from),
                   op->scale, cpu_width(cpu, op->out));
}

void rowwise_add(const struct cpu *cpu, const struct op *op)
{
    rowwise_run(cpu, op, row_add, rowwise_all(cpu, op));
}

static void row_scale(const struct cpu *cpu, const struct op *op, uint32_t from, uint32_t to)
{
    struct rows rows = cpu->values[op->out];
    cpu->simd->scale(rows_at(rows, to), rows_at(rows, from), *cpu->weights[op->weights[0]].scales,
                     cpu_width(cpu, op->out));
}

void rowwise_scale(const struct cpu *cpu, const struct op *op)
{
    rowwise_run(cpu, op, row_scale, rowwise_all(cpu, op));
}
