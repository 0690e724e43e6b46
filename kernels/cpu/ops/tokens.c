/* Embedding, RoPE, the write to the KV cache, and the selection of sampled rows. */
#include "kernels/cpu/ops/tokens.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/ops/all_reduce.h"
#include "runtime/integer.h"

struct token {
    int32_t id;
    uint32_t position;
    const struct plan_span *span;
};

struct tokens_job {
    const struct cpu *cpu;
    const struct op *op;
    void (*run)(const struct cpu *cpu, const struct op *op, uint32_t row);
    uint32_t task_tokens;
};

struct token *tokens_new(struct cpu *cpu)
{
    return workspace_new(&cpu->workspace, cpu->config.limits.step_tokens, sizeof(struct token));
}

void tokens_list(struct cpu *cpu)
{
    const struct plan *plan = cpu->step.plan;
    for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
         span++) {
        for (uint32_t i = 0; i < span->token_count; i++) {
            int32_t id = plan->tokens[span->first_token + i];
            cpu->tokens[span->first_token + i] = (struct token){
                .id = id == PLAN_TOKEN_FROM_SLOT ? cpu->last_tokens[span->slot] : id,
                .position = span->position + i,
                .span = span,
            };
        }
    }
}

static void tokens_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct tokens_job *job = context;
    uint32_t end = MIN((task + 1) * job->task_tokens, job->cpu->step.plan->token_count);
    for (uint32_t row = task * job->task_tokens; row < end; row++)
        job->run(job->cpu, job->op, row);
}

/* The keys of a panel share cache lines, so a prompt's keys go to one thread. Each decoding token
 * has a panel of its own, which is in no processor cache, so even a few are worth sharing out. */
static void tokens_run(struct tokens_job job)
{
    const struct plan *plan = job.cpu->step.plan;
    job.task_tokens = plan->token_count == plan->span_count ? 1 : PANEL_KEYS;
    thread_pool_run(job.cpu->thread_pool, tokens_task, &job,
                    divide_up(plan->token_count, job.task_tokens));
}

static void token_embed(const struct cpu *cpu, const struct op *op, uint32_t row)
{
    const struct tensor *shard = program_source(&cpu->compiled.program, op->weights[0])->parts;
    uint32_t table_row = (uint32_t)cpu->tokens[row].id - tensor_first_row(shard);
    if (table_row >= shard->rows)
        return;
    float *output = rows_at(cpu->values[op->out], row);
    cpu->simd->widen(output, cpu->weights[op->weights[0]].parts, table_row);
    if (op->scale != 1)
        cpu->simd->scale(output, output, op->scale, shard->columns);
}

void tokens_embed(struct cpu *cpu, const struct instruction *instruction)
{
    struct rows output = cpu->values[instruction->op->out];
    if (instruction->collective)
        rows_clear(output, cpu->step.plan->token_count);
    tokens_run((struct tokens_job){cpu, instruction->op, .run = token_embed});
    if (instruction->collective)
        rows_all_reduce(cpu, output, cpu->step.plan->token_count);
}

/* A row holds all the cosines, and then all the sines. */
static void token_rope_table(const struct cpu *cpu, const struct op *op, uint32_t row)
{
    const float *frequencies = cpu->compiled.program.frequencies + op->first_frequency;
    float *table = rows_at(cpu->values[op->out], row);
    uint32_t half = op->width / 2;
    for (uint32_t i = 0; i < half; i++)
        sincosf((float)cpu->tokens[row].position * frequencies[i], &table[half + i], &table[i]);
    if (op->scale != 1)
        cpu->simd->scale(table, table, op->scale, op->width);
}

void tokens_rope_table(struct cpu *cpu, const struct op *op)
{
    tokens_run((struct tokens_job){cpu, op, .run = token_rope_table});
}

static void heads_rotate(const struct cpu *cpu, const struct op *op, uint32_t row, weight_id norm,
                         float *heads, uint32_t count)
{
    size_t size = cpu->compiled.program.kv_layers[op->kv_layer].heads.size;
    for (float *head = heads; head < heads + count * size; head += size) {
        if (norm != NO_WEIGHT)
            cpu->simd->normalize(head, head, cpu->weights[norm].scales, size, op->epsilon);
        cpu->simd->rotate(head, rows_at(cpu->values[op->in[1]], row),
                          cpu_width(cpu, op->in[1]) / 2);
    }
}

static void queries_write(const struct cpu *cpu, const struct op *op, uint32_t row)
{
    struct heads heads = cpu->compiled.program.kv_layers[op->kv_layer].heads;
    uint32_t width = cpu_width(cpu, op->out);
    float *queries = rows_at(cpu->values[op->out], row);
    memcpy(queries, rows_at(cpu->values[op->in[0]], row), width * sizeof *queries);
    heads_rotate(cpu, op, row, op->weights[0], queries, heads.query);
    if (op->rope.query_gain != 0)
        cpu->simd->scale(queries, queries, rope_query_factor(op->rope, cpu->tokens[row].position),
                         width);
}

/* Works in place, because nothing else reads the input. If the values are the keys, they are copied
 * to where the queries were, which is at least as large. */
static void token_rope_store(const struct cpu *cpu, const struct op *op, uint32_t row)
{
    const struct kv_layer *layer = &cpu->compiled.program.kv_layers[op->kv_layer];
    const struct token *token = &cpu->tokens[row];
    size_t size = layer->heads.size;
    float *qkv = rows_at(cpu->values[op->in[0]], row);
    float *keys = qkv + layer->heads.query * size;
    float *values = op->rope.values_are_keys ? qkv : keys + layer->heads.kv * size;
    queries_write(cpu, op, row);
    if (op->rope.values_are_keys)
        memcpy(values, keys, layer->heads.kv * size * sizeof *values);
    heads_rotate(cpu, op, row, op->weights[1], keys, layer->heads.kv);

    const uint32_t *table = plan_table(cpu->step.plan, token->span, layer->cache);
    for (uint32_t head = 0; head < layer->heads.kv; head++) {
        float *value = values + head * size;
        if (op->rope.normalizes_values)
            cpu->simd->normalize(value, value, NULL, size, op->epsilon);
        kv_store_write(&cpu->store, kv_store_head(&cpu->store, layer, head, table), token->position,
                       keys + head * size, value);
    }
}

void tokens_rope_store(struct cpu *cpu, const struct op *op)
{
    tokens_run((struct tokens_job){cpu, op, .run = token_rope_store});
}

void tokens_select(struct cpu *cpu, const struct op *op)
{
    const struct plan *plan = cpu->step.plan;
    for (uint32_t i = 0; i < plan->sample_count; i++)
        memcpy(rows_at(cpu->values[op->out], i),
               rows_at(cpu->values[op->in[0]], plan->samples[i].row),
               cpu_width(cpu, op->out) * sizeof(float));
}
