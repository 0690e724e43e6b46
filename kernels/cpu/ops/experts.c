/* The rows of the experts' results are sorted by expert, so each expert multiplies its rows
 * together, and an expert that has none is never read. */
#include "kernels/cpu/ops/experts.h"

#include <string.h>

#include "kernels/cpu/ops/all_reduce.h"
#include "kernels/cpu/ops/gemm.h"
#include "kernels/cpu/ops/router.h"
#include "kernels/cpu/ops/rowwise.h"
#include "runtime/integer.h"

/* These arrays follow each other in the buffer of a VALUE_ROUTES. */
struct routes {
    uint32_t *starts;   /* each expert's first row of results, and then the number of all */
    uint32_t *sources;  /* for each row of results, the row that picked it */
    struct pick *picks; /* [row][pick] */
};

uint64_t experts_routes_bytes(const struct routing *routing, uint64_t rows)
{
    return (routing->experts + 1) * sizeof(uint32_t) +
           rows * routing->picks * (sizeof(uint32_t) + sizeof(struct pick));
}

static struct routes routes_of(const struct cpu *cpu, const struct op *op)
{
    value_id value = op->kind == OP_ROUTE ? op->out : op->in[1];
    uint32_t *starts = (uint32_t *)cpu->values[value].values;
    uint32_t *sources = starts + op->routing.experts + 1;
    size_t picks = (size_t)cpu_row_count(cpu, value) * op->routing.picks;
    return (struct routes){starts, sources, (struct pick *)(sources + picks)};
}

struct rows experts_logits_new(struct cpu *cpu)
{
    const struct program *program = &cpu->compiled.program;
    uint32_t most = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++)
        most = MAX(most, op->routing.experts);
    return workspace_rows(&cpu->workspace, most ? cpu->config.limits.step_tokens : 0, most);
}

static void row_route(const struct cpu *cpu, const struct op *op, uint32_t from, uint32_t to)
{
    router_pick(cpu, op, rows_at(cpu->router_logits, from),
                routes_of(cpu, op).picks + (size_t)to * op->routing.picks);
}

/* A counting sort of the rows' picks by expert. Returns how many experts have any. */
static uint32_t routes_sort(struct routes routes, const struct routing *routing, uint32_t rows)
{
    uint32_t count = rows * routing->picks;
    memset(routes.starts, 0, (routing->experts + 1) * sizeof *routes.starts);
    for (uint32_t i = 0; i < count; i++)
        routes.picks[i].row = routes.starts[routes.picks[i].expert + 1]++;
    uint32_t picked = 0;
    for (uint32_t expert = 0; expert < routing->experts; expert++) {
        picked += routes.starts[expert + 1] > 0;
        routes.starts[expert + 1] += routes.starts[expert];
    }
    for (uint32_t i = 0; i < count; i++) {
        routes.picks[i].row += routes.starts[routes.picks[i].expert];
        routes.sources[routes.picks[i].row] = i / routing->picks;
    }
    return picked;
}

void experts_route(struct cpu *cpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    struct range rows = rowwise_all(cpu, op);
    if (instruction->norm)
        rowwise_norm(cpu, instruction->norm, rows);
    struct gemm gemm = {
        .weights = &cpu->weights[op->weights[0]],
        .starts = (const uint32_t[]){0, rows.count},
        .weight_count = 1,
        .inputs = cpu->values[op->in[0]],
        .outputs = cpu->router_logits,
    };
    gemm_run(cpu, &gemm);
    rowwise_run(cpu, op, row_route, rows);
    /* An abandoned pool may have left picks unwritten. */
    uint32_t routed = thread_pool_is_abandoned(cpu->thread_pool) ? 0 : rows.count;
    cpu->experts_read += routes_sort(routes_of(cpu, op), &op->routing, routed);
}

void experts_multiply(struct cpu *cpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    struct routes routes = routes_of(cpu, op);
    bool is_grouped = cpu->compiled.program.values[op->in[0]].order == ORDER_GROUPED;
    struct gemm gemm = {
        .weights = &cpu->weights[op->weights[0]],
        .starts = routes.starts,
        .weight_count = op->routing.experts,
        .inputs = cpu->values[op->in[0]],
        .sources = is_grouped ? NULL : routes.sources,
        .outputs = cpu->values[instruction_last(instruction)->out],
        .epilogue = instruction->epilogue,
    };
    gemm_run(cpu, &gemm);
}

static void row_combine(const struct cpu *cpu, const struct op *op, uint32_t from, uint32_t to)
{
    const struct pick *picks = routes_of(cpu, op).picks + (size_t)from * op->routing.picks;
    struct rows results = cpu->values[op->in[0]];
    uint32_t width = cpu_width(cpu, op->out);
    float *output = rows_at(cpu->values[op->out], to);
    cpu->simd->scale(output, rows_at(results, picks[0].row), picks[0].weight, width);
    for (uint32_t i = 1; i < op->routing.picks; i++)
        cpu->simd->add(output, rows_at(results, picks[i].row), picks[i].weight, width);
    if (op->in[2] != NO_VALUE)
        cpu->simd->add(output, rows_at(cpu->values[op->in[2]], from), 1, width);
}

void experts_combine(struct cpu *cpu, const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    struct range rows = rowwise_all(cpu, op);
    if (rows.count == 0)
        return;
    if (instruction->collective)
        rows_clear(cpu->values[op->out], rows.count);
    rowwise_run(cpu, op, row_combine, rows);
    if (instruction->collective)
        rows_all_reduce(cpu, cpu->values[op->out], rows.count);
    if (instruction->epilogue)
        rowwise_add(cpu, instruction->epilogue);
}
