/* Cuts a matmul into tasks of some weight rows by some tokens. A task multiplies into its thread's
 * scratch, and runs the epilogue from there while the results are still in L1. No sum is ever split
 * between tasks, so the cut cannot change a bit. */
#include "kernels/cpu/ops/linear.h"

#include <string.h>

#include "kernels/cpu/ops/all_reduce.h"
#include "runtime/integer.h"

enum {
    TASK_TOKEN_MULTIPLE = 12, /* whole tiles, in every kernel set */
    TASK_MAX_TOKENS = 8 * TASK_TOKEN_MULTIPLE,
    TASK_MIN_ROWS = CACHE_LINE_BYTES / sizeof(float), /* so that tasks write to different lines */
    TASKS_PER_THREAD = 16,                            /* so that threads end close together */
    ROW_TASK_TOKENS = 16,
};

struct linear_scratch {
    float results[2][TASK_MAX_TOKENS][GEMM_MAX_ROWS];
};

struct linear {
    struct rows rounded;            /* the inputs, rounded to bfloat16 pairs or to FP8 */
    struct rows codes;              /* a row of FP8 for each thread */
    struct linear_scratch *scratch; /* for each thread */
};

enum epilogue {
    EPILOGUE_STORE,
    EPILOGUE_ADD,
    EPILOGUE_GATE, /* one output from both parts */
};

struct gemm_job {
    const struct cpu *cpu;
    const struct weight *weight;
    struct rows inputs;
    uint32_t tokens;
    struct rows outputs; /* the outputs of the weight's parts lie side by side */
    enum epilogue epilogue;
    float scale; /* of EPILOGUE_ADD */
    bool in_pairs;
    uint32_t task_tokens;
    uint32_t task_rows;
    uint32_t row_tasks; /* over all outputs */
};

struct norm_job {
    const struct cpu *cpu;
    const struct op *op;
    struct range rows;
};

static uint32_t widest_input(const struct cpu *cpu)
{
    const struct program *program = &cpu->compiled.program;
    uint32_t width = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_LINEAR)
            width = MAX(width, cpu_width(cpu, op->in[0]));
    }
    return width;
}

struct linear *linear_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    struct linear *linear = workspace_new(workspace, 1, sizeof *linear);
    if (!linear)
        return NULL;
    size_t width = workspace_row_stride(widest_input(cpu));
    if (cpu->simd->round_to_pairs || cpu_rounds_inputs(cpu)) {
        linear->rounded = workspace_rows(workspace, cpu->config.limits.step_tokens, width);
        linear->codes = workspace_rows(workspace, cpu->config.threads,
                                       divide_up(width + FP8_OVERREAD_BYTES, sizeof(float)));
    }
    linear->scratch = workspace_new(workspace, cpu->config.threads, sizeof *linear->scratch);
    return linear;
}

static void norm_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct norm_job *job = context;
    const struct cpu *cpu = job->cpu;
    const struct op *op = job->op;
    uint32_t width = cpu_width(cpu, op->out);
    uint32_t end = MIN((task + 1) * ROW_TASK_TOKENS, job->rows.count);
    for (uint32_t row = task * ROW_TASK_TOKENS; row < end; row++) {
        float *output = rows_at(cpu->values[op->out], row);
        cpu->simd->normalize(output, rows_at(cpu->values[op->in[0]], job->rows.first + row),
                             cpu->weights[op->weights[0]].scales, width, op->epsilon);
        if (op->scale != 1)
            cpu->simd->scale(output, output, op->scale, width);
    }
}

static struct rows norm_run(struct cpu *cpu, const struct op *op, struct range rows)
{
    struct norm_job job = {cpu, op, rows};
    thread_pool_run(cpu->thread_pool, norm_task, &job, divide_up(rows.count, ROW_TASK_TOKENS));
    return cpu->values[op->out];
}

/* Overwrites `addends`. */
static void scaled_add(const struct simd *simd, float *sums, float *addends, float scale,
                       uint32_t count)
{
    if (scale != 1)
        simd->scale(addends, addends, scale, count);
    simd->add(sums, addends, count);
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
                                 float (*results)[GEMM_MAX_ROWS])
{
    struct matrix submatrix = job->weight->parts[block.part];
    submatrix.bytes += block.first_row * submatrix.row_bytes;
    submatrix.rows = block.rows;
    if (job->in_pairs)
        submatrix = (struct matrix){submatrix.bytes,       DTYPE_FLOAT32,       submatrix.rows,
                                    submatrix.columns / 2, submatrix.row_bytes, true};
    job->cpu->simd->multiply(&submatrix, rows_from(job->inputs, block.first_token), block.tokens,
                             results);
}

static void block_multiply_packed(const struct gemm_job *job, struct gemm_block block,
                                  float (*results)[GEMM_MAX_ROWS])
{
    const struct simd *simd = job->cpu->simd;
    struct packed submatrix = job->weight->packed[block.part];
    submatrix.bytes += block.first_row / simd_slab_rows(simd) * submatrix.slab_bytes;
    submatrix.rows = block.rows;
    simd->multiply_packed(&submatrix, rows_from(job->inputs, block.first_token), block.tokens,
                          results);
}

static void block_multiply(const struct gemm_job *job, struct gemm_block block,
                           float (*results)[GEMM_MAX_ROWS])
{
    if (job->weight->packed[block.part].bytes)
        block_multiply_packed(job, block, results);
    else
        block_multiply_plain(job, block, results);
    const float *bias = job->weight->biases[block.part];
    for (uint32_t token = 0; bias && token < block.tokens; token++)
        job->cpu->simd->add(results[token], bias + block.first_row, block.rows);
}

static void gemm_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct gemm_job *job = context;
    struct linear_scratch *scratch = &job->cpu->linear->scratch[thread];
    struct gemm_block block = block_find(job, task);
    struct rows outputs = rows_from(job->outputs, block.first_token);
    for (uint32_t part = 0; part < block.part; part++)
        outputs.values += job->weight->parts[part].rows;
    block_multiply(job, block, scratch->results[0]);
    if (job->epilogue == EPILOGUE_GATE) {
        block.part = 1;
        block_multiply(job, block, scratch->results[1]);
    }
    for (uint32_t token = 0; token < block.tokens; token++) {
        float *output = rows_at(outputs, token) + block.first_row;
        float *result = scratch->results[0][token];
        if (job->epilogue == EPILOGUE_STORE)
            memcpy(output, result, block.rows * sizeof *output);
        else if (job->epilogue == EPILOGUE_ADD)
            scaled_add(job->cpu->simd, output, result, job->scale, block.rows);
        else
            job->cpu->simd->gate(output, result, scratch->results[1][token], block.rows);
    }
}

static uint32_t row_tasks_count(const struct gemm_job *job)
{
    uint32_t outputs = job->epilogue == EPILOGUE_GATE ? 1 : job->weight->part_count;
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
    uint8_t *codes = (uint8_t *)rows_at(job->cpu->linear->codes, thread);
    uint32_t columns = job->weight->parts[0].columns;
    uint32_t end = MIN((task + 1) * ROW_TASK_TOKENS, job->tokens);
    for (uint32_t row = task * ROW_TASK_TOKENS; row < end; row++) {
        const float *inputs = rows_at(job->inputs, row);
        float *rounded = rows_at(job->cpu->linear->rounded, row);
        if (job->in_pairs)
            simd->round_to_pairs(rounded, inputs, columns);
        else
            simd->decode_fp8(rounded, codes, simd->encode_fp8(codes, inputs, columns), columns);
    }
}

/* The caller sets the job's fields up to `scale`. */
static void gemm_run(struct gemm_job job)
{
    const struct cpu *cpu = job.cpu;
    uint32_t token_tasks = divide_up(job.tokens, TASK_MAX_TOKENS);
    job.in_pairs = weight_takes_pairs(cpu, job.weight);
    job.task_tokens = round_up(divide_up(job.tokens, token_tasks), TASK_TOKEN_MULTIPLE);
    job.task_rows = GEMM_MAX_ROWS;
    if (job.in_pairs || job.weight->takes_fp8) {
        thread_pool_run(cpu->thread_pool, round_task, &job, divide_up(job.tokens, ROW_TASK_TOKENS));
        job.inputs = cpu->linear->rounded;
    }
    uint32_t wanted = TASKS_PER_THREAD * cpu->config.threads;
    uint32_t min_rows = weight_min_task_rows(cpu, job.weight);
    while (job.task_rows > min_rows && row_tasks_count(&job) * token_tasks < wanted)
        job.task_rows /= 2;
    job.row_tasks = row_tasks_count(&job);
    thread_pool_run(cpu->thread_pool, gemm_task, &job, job.row_tasks * token_tasks);
}

static enum epilogue epilogue_of(const struct instruction *instruction)
{
    if (instruction_ends_in(instruction, OP_GATE))
        return EPILOGUE_GATE;
    return instruction_ends_in(instruction, OP_ADD) && !instruction->collective ? EPILOGUE_ADD
                                                                                : EPILOGUE_STORE;
}

bool linear_stores_result(const struct instruction *instruction)
{
    return epilogue_of(instruction) == EPILOGUE_STORE &&
           instruction_result(instruction) == instruction->op->out;
}

/* The host's transport can only add. For an all-gather, each rank fills its own columns and leaves
 * zeros in the rest. */
static void group_gemm_run(struct gemm_job job, const struct instruction *instruction)
{
    const struct cpu *cpu = job.cpu;
    struct rows result = job.outputs;
    if (instruction->collective->kind == OP_ALL_GATHER)
        job.outputs.values += tensor_first_row(
            program_source(&cpu->compiled.program, instruction->op->weights[0])->parts);
    rows_clear(result, job.tokens);
    gemm_run(job);
    rows_all_reduce(cpu, result, job.tokens);
    if (!instruction_ends_in(instruction, OP_ADD))
        return;
    value_id sum = instruction->epilogue->out;
    for (uint32_t row = 0; row < job.tokens; row++)
        scaled_add(cpu->simd, rows_at(cpu->values[sum], row), rows_at(result, row), job.scale,
                   cpu_width(cpu, sum));
}

void linear_run(struct cpu *cpu, const struct instruction *instruction, struct range rows)
{
    const struct op *op = instruction->op;
    enum epilogue epilogue = epilogue_of(instruction);
    value_id output =
        epilogue == EPILOGUE_STORE ? instruction_result(instruction) : instruction->epilogue->out;
    struct gemm_job job = {
        .cpu = cpu,
        .weight = &cpu->weights[op->weights[0]],
        .inputs = instruction->norm ? norm_run(cpu, instruction->norm, rows)
                                    : rows_from(cpu->values[op->in[0]], rows.first),
        .tokens = rows.count,
        .outputs = cpu->values[output],
        .epilogue = epilogue,
        .scale = instruction->epilogue->scale,
    };
    if (instruction->collective)
        group_gemm_run(job, instruction);
    else
        gemm_run(job);
}
