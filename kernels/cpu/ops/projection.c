/* Cuts a product into tasks of some weight rows by some tokens. A task multiplies into its thread's
 * scratch, and finishes the job from there while that is still in the first cache. No sum is ever
 * split between tasks, so the cut cannot change a bit. */
#include "kernels/cpu/ops/projection.h"

#include <string.h>

#include "kernels/cpu/ops/group.h"
#include "runtime/integer.h"

enum {
    TASK_TOKEN_STEP = 12, /* whole tiles, in every kernel set */
    TASK_MAX_TOKENS = 8 * TASK_TOKEN_STEP,
    TASK_MIN_ROWS = CACHE_LINE_BYTES / sizeof(float), /* so that tasks write to different lines */
    TASKS_PER_THREAD = 16,                            /* so that threads end close together */
    ROW_TASK_TOKENS = 16,
};

struct projection_scratch {
    float products[2][TASK_MAX_TOKENS][GEMM_MAX_ROWS];
};

struct projection {
    struct rows normalized;
    struct rows rounded;                /* inputs, in pairs or as FP8 holds them */
    struct rows codes;                  /* a row of FP8 for each thread */
    struct projection_scratch *scratch; /* for each thread */
};

enum finish {
    FINISH_STORE,
    FINISH_ADD,
    FINISH_GATE, /* one output from both parts */
};

struct gemm_job {
    const struct cpu *cpu;
    const struct weight *weight;
    struct rows inputs;
    uint32_t tokens;
    const struct rows *outputs;
    enum finish finish;
    bool in_pairs;
    uint32_t task_tokens;
    uint32_t task_rows;
    uint32_t row_tasks; /* over all outputs */
};

struct norm_job {
    const struct cpu *cpu;
    const struct weight *norm;
    struct rows inputs;
    uint32_t count;
};

struct projection *projection_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    struct projection *projection = workspace_new(workspace, 1, sizeof *projection);
    if (!projection)
        return NULL;
    projection->normalized =
        workspace_rows(workspace, cpu->config.limits.step_tokens, cpu->config.shape.hidden);
    size_t width = MAX(cpu->config.shape.hidden, cpu->inner.stride);
    if (cpu->simd->round_to_pairs || cpu_rounds_inputs(cpu)) {
        projection->rounded = workspace_rows(workspace, cpu->config.limits.step_tokens, width);
        projection->codes = workspace_rows(workspace, cpu->config.threads,
                                           divide_up(width + FP8_OVERREAD_BYTES, sizeof(float)));
    }
    projection->scratch =
        workspace_new(workspace, cpu->config.threads, sizeof *projection->scratch);
    return projection;
}

static void norm_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct norm_job *job = context;
    const struct cpu *cpu = job->cpu;
    uint32_t end = MIN((task + 1) * ROW_TASK_TOKENS, job->count);
    for (uint32_t row = task * ROW_TASK_TOKENS; row < end; row++) {
        cpu->simd->normalize(rows_at(cpu->projection->normalized, row), rows_at(job->inputs, row),
                             job->norm->scales, cpu->config.shape.hidden,
                             cpu->config.shape.norm_epsilon);
    }
}

struct rows projection_normalize(struct cpu *cpu, const struct weight *norm, uint32_t first,
                                 uint32_t count)
{
    struct norm_job job = {cpu, norm, rows_from(cpu->residual, first), count};
    thread_pool_run(cpu->thread_pool, norm_task, &job, divide_up(count, ROW_TASK_TOKENS));
    return cpu->projection->normalized;
}

/* A task's share of one part of the weight. */
struct gemm_block {
    uint32_t part;
    uint32_t first_row;
    uint32_t rows;
    uint32_t first_token;
    uint32_t tokens;
};

/* Consecutive tasks take the same tokens through consecutive rows. */
static struct gemm_block block_find(const struct gemm_job *job, uint32_t task)
{
    struct gemm_block block = {.first_token = task / job->row_tasks * job->task_tokens};
    block.tokens = MIN(job->task_tokens, job->tokens - block.first_token);
    block.first_row = task % job->row_tasks * job->task_rows;
    const struct matrix *parts = job->weight->parts;
    while (block.first_row >= parts[block.part].rows)
        block.first_row -= round_up(parts[block.part++].rows, job->task_rows);
    block.rows = MIN(job->task_rows, parts[block.part].rows - block.first_row);
    return block;
}

static void block_multiply_plain(const struct gemm_job *job, struct gemm_block block,
                                 float (*products)[GEMM_MAX_ROWS])
{
    struct matrix slice = job->weight->parts[block.part];
    slice.bytes += block.first_row * slice.row_bytes;
    slice.rows = block.rows;
    if (job->in_pairs)
        slice = (struct matrix){slice.bytes,       DTYPE_FLOAT32,   slice.rows,
                                slice.columns / 2, slice.row_bytes, true};
    job->cpu->simd->multiply(&slice, rows_from(job->inputs, block.first_token), block.tokens,
                             products);
}

static void block_multiply_packed(const struct gemm_job *job, struct gemm_block block,
                                  float (*products)[GEMM_MAX_ROWS])
{
    const struct simd *simd = job->cpu->simd;
    struct packed slice = job->weight->packed[block.part];
    slice.bytes += block.first_row / simd_slab_rows(simd) * slice.slab_bytes;
    slice.rows = block.rows;
    simd->multiply_packed(&slice, rows_from(job->inputs, block.first_token), block.tokens,
                          products);
}

static void block_multiply(const struct gemm_job *job, struct gemm_block block,
                           float (*products)[GEMM_MAX_ROWS])
{
    if (job->weight->packed[block.part].bytes)
        block_multiply_packed(job, block, products);
    else
        block_multiply_plain(job, block, products);
    const float *bias = job->weight->biases[block.part];
    for (uint32_t token = 0; bias && token < block.tokens; token++)
        job->cpu->simd->add(products[token], bias + block.first_row, block.rows);
}

static void gemm_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct gemm_job *job = context;
    struct projection_scratch *scratch = &job->cpu->projection->scratch[thread];
    struct gemm_block block = block_find(job, task);
    struct rows outputs = rows_from(job->outputs[block.part], block.first_token);
    block_multiply(job, block, scratch->products[0]);
    if (job->finish == FINISH_GATE) {
        block.part = 1;
        block_multiply(job, block, scratch->products[1]);
    }
    for (uint32_t token = 0; token < block.tokens; token++) {
        float *output = rows_at(outputs, token) + block.first_row;
        const float *gemm = scratch->products[0][token];
        if (job->finish == FINISH_STORE)
            memcpy(output, gemm, block.rows * sizeof *output);
        else if (job->finish == FINISH_ADD)
            job->cpu->simd->add(output, gemm, block.rows);
        else
            job->cpu->simd->gate(output, gemm, scratch->products[1][token], block.rows);
    }
}

static uint32_t row_tasks_count(const struct gemm_job *job)
{
    uint32_t outputs = job->finish == FINISH_GATE ? 1 : job->weight->part_count;
    uint32_t tasks = 0;
    for (uint32_t part = 0; part < outputs; part++)
        tasks += divide_up(job->weight->parts[part].rows, job->task_rows);
    return tasks;
}

static bool weight_takes_pairs(const struct cpu *cpu, const struct weight *weight)
{
    bool takes = cpu->simd->round_to_pairs && weight->parts[0].columns % 2 == 0;
    for (uint32_t part = 0; part < weight->part_count; part++)
        takes &= weight->parts[part].bytes && weight->parts[part].dtype == DTYPE_BFLOAT16;
    return takes;
}

/* A task cannot take part of a slab. */
static uint32_t weight_min_task_rows(const struct cpu *cpu, const struct weight *weight)
{
    for (uint32_t part = 0; part < weight->part_count; part++) {
        if (weight->packed[part].bytes)
            return MAX(simd_slab_rows(cpu->simd), TASK_MIN_ROWS);
    }
    return TASK_MIN_ROWS;
}

static void round_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct gemm_job *job = context;
    const struct simd *simd = job->cpu->simd;
    uint8_t *codes = (uint8_t *)rows_at(job->cpu->projection->codes, thread);
    uint32_t columns = job->weight->parts[0].columns;
    uint32_t end = MIN((task + 1) * ROW_TASK_TOKENS, job->tokens);
    for (uint32_t row = task * ROW_TASK_TOKENS; row < end; row++) {
        const float *inputs = rows_at(job->inputs, row);
        float *rounded = rows_at(job->cpu->projection->rounded, row);
        if (job->in_pairs)
            simd->round_to_pairs(rounded, inputs, columns);
        else
            simd->decode_fp8(rounded, codes, simd->encode_fp8(codes, inputs, columns), columns);
    }
}

static void gemm_run(struct cpu *cpu, const struct weight *weight, struct rows inputs,
                     uint32_t tokens, const struct rows *outputs, enum finish finish)
{
    if (tokens == 0)
        return;
    uint32_t token_tasks = divide_up(tokens, TASK_MAX_TOKENS);
    struct gemm_job job = {
        .cpu = cpu,
        .weight = weight,
        .inputs = inputs,
        .tokens = tokens,
        .outputs = outputs,
        .finish = finish,
        .in_pairs = weight_takes_pairs(cpu, weight),
        .task_tokens = round_up(divide_up(tokens, token_tasks), TASK_TOKEN_STEP),
        .task_rows = GEMM_MAX_ROWS,
    };
    if (job.in_pairs || weight->takes_fp8) {
        thread_pool_run(cpu->thread_pool, round_task, &job, divide_up(tokens, ROW_TASK_TOKENS));
        job.inputs = cpu->projection->rounded;
    }
    uint32_t wanted = TASKS_PER_THREAD * cpu->config.threads;
    uint32_t min_rows = weight_min_task_rows(cpu, weight);
    while (job.task_rows > min_rows && row_tasks_count(&job) * token_tasks < wanted)
        job.task_rows /= 2;
    job.row_tasks = row_tasks_count(&job);
    thread_pool_run(cpu->thread_pool, gemm_task, &job, job.row_tasks * token_tasks);
}

void projection_store(struct cpu *cpu, const struct weight *weight, struct rows inputs,
                      uint32_t count, const struct rows *outputs)
{
    gemm_run(cpu, weight, inputs, count, outputs, FINISH_STORE);
}

void projection_gated(struct device *device, const struct weight *norm,
                      const struct weight *gate_up)
{
    struct cpu *cpu = cpu_of(device);
    struct rows inputs = projection_normalize(cpu, norm, 0, cpu->row_count);
    gemm_run(cpu, gate_up, inputs, cpu->row_count, &cpu->inner, FINISH_GATE);
}

void projection_residual(struct device *device, const struct weight *matrix)
{
    struct cpu *cpu = cpu_of(device);
    if (!cpu_is_in_group(cpu)) {
        gemm_run(cpu, matrix, cpu->inner, cpu->row_count, &cpu->residual, FINISH_ADD);
        return;
    }
    struct rows part = cpu->projection->normalized; /* which has been used by now */
    group_rows_clear(cpu, part, cpu->row_count);
    gemm_run(cpu, matrix, cpu->inner, cpu->row_count, &part, FINISH_STORE);
    group_rows_all_reduce(cpu, part, cpu->row_count);
    for (uint32_t row = 0; row < cpu->row_count; row++)
        cpu->simd->add(rows_at(cpu->residual, row), rows_at(part, row), cpu->config.shape.hidden);
}
