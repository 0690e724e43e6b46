/* Cuts a matmul into tasks of some weight rows by some tokens. A task multiplies into its thread's
 * scratch, and runs the epilogue from there while the results are still in L1. No sum is ever split
 * between tasks, so the cut cannot change a bit. */
#include "kernels/cpu/ops/gemm.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    TASK_TOKEN_MULTIPLE = 12, /* whole tiles, in every kernel set */
    TASK_MAX_TOKENS = 8 * TASK_TOKEN_MULTIPLE,
    TASK_MIN_ROWS = CACHE_LINE_BYTES / sizeof(float), /* so that tasks write to different lines */
    TASKS_PER_THREAD = 16,                            /* so that threads end close together */
    STAGE_TASK_TOKENS = 16,
};

struct gemm_scratch {
    float results[2][TASK_MAX_TOKENS][GEMM_MAX_ROWS];
};

/* Tokens that go through one weight in the same tasks. */
struct token_run {
    const struct weight *weight;
    uint32_t first;
    uint32_t count;
};

struct gemm_memory {
    float *staged;                /* the inputs, gathered or rounded to bfloat16 pairs or to FP8 */
    struct rows codes;            /* a row of FP8 for each thread */
    struct gemm_scratch *scratch; /* for each thread */
    struct token_run *runs;
};

struct gemm_job {
    const struct cpu *cpu;
    const struct gemm *gemm;
    uint32_t tokens;
    struct rows inputs; /* the staged ones, if the inputs are staged */
    struct token_run *runs;
    uint32_t run_count;
    uint32_t task_rows;
    uint32_t row_tasks; /* over all outputs */
};

struct gemm_memory *gemm_memory_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    const struct program *program = &cpu->compiled.program;
    bool may_round = cpu->simd->round_to_pairs || cpu_rounds_inputs(cpu);
    size_t widest = 0;
    size_t staged_floats = 0;
    size_t runs = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_LINEAR && op->kind != OP_ROUTE)
            continue;
        size_t stride = workspace_row_stride(cpu_width(cpu, op->in[0]));
        size_t tokens = (size_t)cpu->config.limits.step_tokens * program->values[op->out].picks;
        widest = MAX(widest, stride);
        runs = MAX(runs, divide_up(tokens, TASK_MAX_TOKENS) + op->routing.experts);
        if (may_round || op_is_routed(op))
            staged_floats = MAX(staged_floats, tokens * stride);
    }
    struct gemm_memory *memory = workspace_new(workspace, 1, sizeof *memory);
    if (!memory)
        return NULL;
    uint32_t threads = cpu->config.threads;
    memory->staged = workspace_new(workspace, staged_floats, sizeof(float));
    memory->codes = workspace_rows(workspace, may_round ? threads : 0,
                                   divide_up(widest + FP8_OVERREAD_BYTES, sizeof(float)));
    memory->scratch = workspace_new(workspace, threads, sizeof *memory->scratch);
    memory->runs = workspace_new(workspace, runs, sizeof *memory->runs);
    return memory;
}

static bool gemm_ends_in(const struct gemm *gemm, enum op_kind kind)
{
    return gemm->epilogue && gemm->epilogue->kind == kind;
}

/* A task's share of one part of a weight. */
struct gemm_block {
    struct token_run run;
    uint32_t part;
    uint32_t first_row;
    uint32_t rows;
};

/* Consecutive tasks take the same tokens through consecutive rows. */
static struct gemm_block block_find(const struct gemm_job *job, uint32_t task)
{
    struct gemm_block block = {.run = job->runs[task / job->row_tasks]};
    block.first_row = task % job->row_tasks * job->task_rows;
    const struct matrix *parts = block.run.weight->parts;
    while (block.first_row >= parts[block.part].rows)
        block.first_row -= round_up(parts[block.part++].rows, job->task_rows);
    block.rows = MIN(job->task_rows, parts[block.part].rows - block.first_row);
    return block;
}

static void block_multiply_plain(const struct gemm_job *job, struct gemm_block block,
                                 float (*results)[GEMM_MAX_ROWS])
{
    struct matrix submatrix = block.run.weight->parts[block.part];
    submatrix.bytes += block.first_row * submatrix.row_bytes;
    submatrix.rows = block.rows;
    if (block.run.weight->takes_pairs)
        submatrix = (struct matrix){submatrix.bytes,       DTYPE_FLOAT32,       submatrix.rows,
                                    submatrix.columns / 2, submatrix.row_bytes, true};
    job->cpu->simd->multiply(&submatrix, rows_from(job->inputs, block.run.first), block.run.count,
                             results);
}

static void block_multiply_packed(const struct gemm_job *job, struct gemm_block block,
                                  float (*results)[GEMM_MAX_ROWS])
{
    const struct simd *simd = job->cpu->simd;
    struct packed submatrix = block.run.weight->packed[block.part];
    submatrix.bytes += block.first_row / simd_slab_rows(simd) * submatrix.slab_bytes;
    submatrix.rows = block.rows;
    simd->multiply_packed(&submatrix, rows_from(job->inputs, block.run.first), block.run.count,
                          results);
}

static void block_multiply(const struct gemm_job *job, struct gemm_block block,
                           float (*results)[GEMM_MAX_ROWS])
{
    if (block.run.weight->packed[block.part].bytes)
        block_multiply_packed(job, block, results);
    else
        block_multiply_plain(job, block, results);
    const float *bias = block.run.weight->biases[block.part];
    for (uint32_t token = 0; bias && token < block.run.count; token++)
        job->cpu->simd->add(results[token], bias + block.first_row, 1, block.rows);
}

static void gemm_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct gemm_job *job = context;
    const struct gemm *gemm = job->gemm;
    const struct simd *simd = job->cpu->simd;
    struct gemm_scratch *scratch = &job->cpu->gemm_memory->scratch[thread];
    struct gemm_block block = block_find(job, task);
    struct rows outputs = rows_from(gemm->outputs, block.run.first);
    for (uint32_t part = 0; part < block.part; part++)
        outputs.values += block.run.weight->parts[part].rows;
    block_multiply(job, block, scratch->results[0]);
    if (gemm_ends_in(gemm, OP_GATE)) {
        block.part = 1;
        block_multiply(job, block, scratch->results[1]);
    }
    for (uint32_t token = 0; token < block.run.count; token++) {
        float *output = rows_at(outputs, token) + block.first_row;
        const float *result = scratch->results[0][token];
        if (gemm_ends_in(gemm, OP_GATE))
            simd->gate(output, result, scratch->results[1][token], gemm->epilogue->activation,
                       block.rows);
        else if (gemm_ends_in(gemm, OP_ADD))
            simd->add(output, result, gemm->epilogue->scale, block.rows);
        else
            memcpy(output, result, block.rows * sizeof *output);
    }
}

/* Cuts each weight's tokens into nearly equal runs. */
static void runs_list(struct gemm_job *job)
{
    const struct gemm *gemm = job->gemm;
    for (uint32_t i = 0; i < gemm->weight_count; i++) {
        uint32_t end = gemm->starts[i + 1];
        uint32_t tokens = end - gemm->starts[i];
        if (tokens == 0)
            continue;
        uint32_t most =
            round_up(divide_up(tokens, divide_up(tokens, TASK_MAX_TOKENS)), TASK_TOKEN_MULTIPLE);
        for (uint32_t first = gemm->starts[i]; first < end; first += most)
            job->runs[job->run_count++] =
                (struct token_run){&gemm->weights[i], first, MIN(most, end - first)};
    }
}

static void stage_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct gemm_job *job = context;
    const struct gemm *gemm = job->gemm;
    const struct simd *simd = job->cpu->simd;
    uint32_t columns = gemm->weights->parts[0].columns;
    const struct token_run *run = job->runs;
    uint32_t end = MIN((task + 1) * STAGE_TASK_TOKENS, job->tokens);
    for (uint32_t row = task * STAGE_TASK_TOKENS; row < end; row++) {
        while (row >= run->first + run->count)
            run++;
        const float *inputs = rows_at(gemm->inputs, gemm->sources ? gemm->sources[row] : row);
        float *staged = rows_at(job->inputs, row);
        if (run->weight->takes_pairs) {
            simd->round_to_pairs(staged, inputs, columns);
        } else if (run->weight->takes_fp8) {
            uint8_t *codes = (uint8_t *)rows_at(job->cpu->gemm_memory->codes, thread);
            simd->decode_fp8(staged, codes, simd->encode_fp8(codes, inputs, columns), columns);
        } else {
            memcpy(staged, inputs, columns * sizeof *staged);
        }
    }
}

/* Copies the inputs, unless the kernels can take all of them as they are. */
static void inputs_stage(struct gemm_job *job)
{
    bool is_needed = job->gemm->sources;
    for (const struct token_run *run = job->runs; run < job->runs + job->run_count; run++)
        is_needed |= run->weight->takes_pairs || run->weight->takes_fp8;
    if (!is_needed)
        return;
    job->inputs = (struct rows){job->cpu->gemm_memory->staged,
                                workspace_row_stride(job->gemm->weights->parts[0].columns)};
    thread_pool_run(job->cpu->thread_pool, stage_task, job,
                    divide_up(job->tokens, STAGE_TASK_TOKENS));
}

static uint32_t row_tasks_count(const struct gemm_job *job)
{
    const struct weight *weight = job->gemm->weights;
    uint32_t outputs = gemm_ends_in(job->gemm, OP_GATE) ? 1 : weight->part_count;
    uint32_t tasks = 0;
    for (uint32_t part = 0; part < outputs; part++)
        tasks += divide_up(weight->parts[part].rows, job->task_rows);
    return tasks;
}

/* A task cannot take part of a slab. */
static uint32_t min_task_rows(const struct gemm_job *job)
{
    for (const struct token_run *run = job->runs; run < job->runs + job->run_count; run++) {
        for (uint32_t part = 0; part < run->weight->part_count; part++) {
            if (run->weight->packed[part].bytes)
                return MAX(simd_slab_rows(job->cpu->simd), TASK_MIN_ROWS);
        }
    }
    return TASK_MIN_ROWS;
}

void gemm_run(const struct cpu *cpu, const struct gemm *gemm)
{
    struct gemm_job job = {
        .cpu = cpu,
        .gemm = gemm,
        .tokens = gemm->starts[gemm->weight_count],
        .inputs = gemm->inputs,
        .runs = cpu->gemm_memory->runs,
        .task_rows = GEMM_MAX_ROWS,
    };
    runs_list(&job);
    inputs_stage(&job);
    uint32_t wanted = TASKS_PER_THREAD * cpu->config.threads;
    uint32_t min_rows = min_task_rows(&job);
    while (job.task_rows > min_rows && row_tasks_count(&job) * job.run_count < wanted)
        job.task_rows /= 2;
    job.row_tasks = row_tasks_count(&job);
    thread_pool_run(cpu->thread_pool, gemm_task, &job, job.row_tasks * job.run_count);
}
