/* Embedding, rotation and the write to the cache: the work that is done token by token. */
#include "kernels/cpu/ops/tokens.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/ops/group.h"
#include "kernels/cpu/ops/projection.h"
#include "runtime/integer.h"

struct token {
    int32_t id;
    uint32_t position;
    const uint32_t *table;
};

struct tokens {
    struct token *list;
    struct rows rope_table; /* the cosines, then the sines, that every layer's RoPE uses */
    struct rows keys;
    struct rows values;
};

struct tokens_job {
    const struct cpu *cpu;
    void (*run)(const struct tokens_job *job, uint32_t row);
    const struct weight *table;
    struct qkv_weights qkv;
    uint32_t layer;
    uint32_t task_tokens;
};

struct tokens *tokens_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    const struct device_shape *shape = &cpu->config.shape;
    uint32_t count = cpu->config.limits.step_tokens;
    struct tokens *tokens = workspace_new(workspace, 1, sizeof *tokens);
    if (!tokens)
        return NULL;
    tokens->list = workspace_new(workspace, count, sizeof *tokens->list);
    tokens->rope_table = workspace_rows(workspace, count, shape->head_size);
    tokens->keys = workspace_rows(workspace, count, shape->kv_heads * shape->head_size);
    tokens->values = workspace_rows(workspace, count, shape->kv_heads * shape->head_size);
    return tokens;
}

static void tokens_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct tokens_job *job = context;
    uint32_t end = MIN((task + 1) * job->task_tokens, job->cpu->row_count);
    for (uint32_t row = task * job->task_tokens; row < end; row++)
        job->run(job, row);
}

/* The keys of a panel share cache lines, so a prompt's go to one thread. Decoding tokens are each
 * in a panel of their own, which is in no cache, so they are worth sharing out however few. */
static void tokens_run(struct tokens_job job)
{
    const struct cpu *cpu = job.cpu;
    job.task_tokens = cpu->row_count == cpu->step.plan->span_count ? 1 : PANEL_KEYS;
    thread_pool_run(cpu->thread_pool, tokens_task, &job,
                    divide_up(cpu->row_count, job.task_tokens));
}

static void token_embed(const struct tokens_job *job, uint32_t row)
{
    const struct cpu *cpu = job->cpu;
    const struct token *token = &cpu->tokens->list[row];
    uint32_t table_row = (uint32_t)token->id - cpu->config.shape.first_token;
    if (table_row < job->table->parts[0].rows)
        cpu->simd->widen(rows_at(cpu->residual, row), &job->table->parts[0], table_row);

    uint32_t half = cpu->config.shape.head_size / 2;
    float *rope_table = rows_at(cpu->tokens->rope_table, row);
    for (uint32_t i = 0; i < half; i++) {
        float angle = (float)token->position * cpu->config.shape.rope_frequencies[i];
        sincosf(angle, &rope_table[half + i], &rope_table[i]);
    }
}

void tokens_embed(struct device *device, const struct weight *table)
{
    struct cpu *cpu = cpu_of(device);
    const struct plan *plan = cpu->step.plan;
    for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
         span++) {
        for (uint32_t i = 0; i < span->token_count; i++) {
            int32_t id = plan->tokens[span->first_token + i];
            cpu->tokens->list[span->first_token + i] = (struct token){
                .id = id == PLAN_TOKEN_FROM_SLOT ? cpu->last_tokens[span->slot] : id,
                .position = span->position + i,
                .table = plan->blocks + span->first_block,
            };
        }
    }
    cpu->row_count = plan->token_count;
    cpu->narrowed = false;
    group_rows_clear(cpu, cpu->residual, cpu->row_count);
    tokens_run((struct tokens_job){cpu, token_embed, .table = table});
    group_rows_all_reduce(cpu, cpu->residual, cpu->row_count);
}

static void head_turn(const struct cpu *cpu, float *head, const struct weight *norm,
                      const float *rope_table)
{
    const struct device_shape *shape = &cpu->config.shape;
    if (norm)
        cpu->simd->normalize(head, head, norm->scales, shape->head_size, shape->norm_epsilon);
    cpu->simd->rotate(head, rope_table, shape->head_size / 2);
}

static void token_cache(const struct tokens_job *job, uint32_t row)
{
    const struct cpu *cpu = job->cpu;
    const struct tokens *tokens = cpu->tokens;
    const struct token *token = &tokens->list[row];
    const float *rope_table = rows_at(tokens->rope_table, row);
    size_t size = cpu->config.shape.head_size;
    for (uint32_t head = 0; head < cpu->config.shape.heads; head++)
        head_turn(cpu, rows_at(cpu->inner, row) + head * size, job->qkv.query_norm, rope_table);
    for (uint32_t head = 0; head < cpu->config.shape.kv_heads; head++) {
        float *key = rows_at(tokens->keys, row) + head * size;
        head_turn(cpu, key, job->qkv.key_norm, rope_table);
        kv_store_write(&cpu->store, (struct kv_head){token->table, job->layer, head},
                       token->position, key, rows_at(tokens->values, row) + head * size);
    }
}

void tokens_project_qkv(struct device *device, uint32_t layer, struct qkv_weights weights)
{
    struct cpu *cpu = cpu_of(device);
    struct rows outputs[] = {cpu->inner, cpu->tokens->keys, cpu->tokens->values};
    struct rows inputs = projection_normalize(cpu, weights.norm, 0, cpu->row_count);
    projection_store(cpu, weights.matrix, inputs, cpu->row_count, outputs);
    tokens_run((struct tokens_job){cpu, token_cache, .qkv = weights, .layer = layer});
}

void tokens_narrow(struct cpu *cpu)
{
    const struct plan *plan = cpu->step.plan;
    const struct device_shape *shape = &cpu->config.shape;
    for (uint32_t i = 0; !cpu->narrowed && i < plan->sample_count; i++) {
        uint32_t row = plan->samples[i].row;
        if (row == i)
            continue;
        memcpy(rows_at(cpu->residual, i), rows_at(cpu->residual, row),
               shape->hidden * sizeof(float));
        memcpy(rows_at(cpu->inner, i), rows_at(cpu->inner, row),
               sizeof(float) * shape->heads * shape->head_size);
    }
    cpu->row_count = plan->sample_count;
    cpu->narrowed = true;
}
