/* Times a layer of experts at two real shapes: the router, both matmuls, and the combining. */
#include <stdio.h>

#include "bench/cuda/kernels/bench.h"
#include "kernels/cuda/forward/experts.h"
#include "kernels/cuda/forward/rows.h"
#include "kernels/cuda/weights/weight.h"

static const struct design {
    const char *name;
    uint32_t hidden;
    uint32_t inner;
    uint32_t experts;
    uint32_t picks;
    enum activation activation;
    enum packing packing;
    double weight_bytes;
} designs[] = {
    {"Qwen3-30B-A3B's experts", 2048, 768, 128, 8, ACTIVATION_SILU, PACKING_NONE, 2},
    {"The same in FP8", 2048, 768, 128, 8, ACTIVATION_SILU, PACKING_FP8, 1},
    {"gpt-oss-20b's experts, in MXFP4", 2880, 2880, 32, 4, ACTIVATION_CLAMPED_SILU, PACKING_MXFP4,
     0.5 + 1.0 / MXFP4_GROUP},
};

/* A layer's instructions, from its OP_ROUTE on. */
enum {
    ROUTE,
    GATE_UP,
    DOWN,
    COMBINE
};

static weight_id experts_declare(struct program *program, const struct design *design,
                                 enum weight_kind kind, uint32_t rows, uint32_t columns)
{
    weight_id first = program->weight_count;
    for (uint32_t i = 0; i < design->experts; i++)
        weight_declare(program, kind, rows, columns);
    for (weight_id id = first; id < program->weight_count; id++) {
        struct weight_source *source = &program->weights[id].source;
        source->is_expert = true;
        source->rounds_to_fp8 = design->packing == PACKING_FP8;
        if (design->packing == PACKING_MXFP4)
            source->parts[0].quantized = source->parts[1].quantized = (struct quantized){
                PACKING_MXFP4, rows, columns, 1, MXFP4_GROUP, .seed = id, .spread = 0.02F};
    }
    return first;
}

static void layer_append(struct program *p, const struct design *d, value_id residual)
{
    weight_id norm = weight_declare(p, WEIGHT_VECTOR, 1, d->hidden);
    struct route_options options = {{d->experts, d->picks, SCORING_SOFTMAX, .normalizes = true},
                                    weight_declare(p, WEIGHT_ROUTER, d->experts, d->hidden),
                                    NO_WEIGHT,
                                    NO_WEIGHT,
                                    1};
    weight_id gate_up = experts_declare(p, d, WEIGHT_GATE_UP, d->inner, d->hidden);
    weight_id down = experts_declare(p, d, WEIGHT_MATRIX, d->hidden, d->inner);
    value_id x = program_norm(p, residual, norm, 1e-6F, 1, VALUE_ACTIVATION);
    value_id routes = program_route(p, x, options);
    x = program_gate(p, program_experts(p, x, routes, gate_up, VALUE_ACTIVATION), d->activation);
    x = program_experts(p, x, routes, down, VALUE_FLOAT32);
    program_add(p, residual, program_combine(p, x, routes, NO_VALUE), 1);
}

/* The residual stream is random, so every expert is as likely as any other. */
static void layers_open(struct bench *bench, const struct design *design, struct arena *arena)
{
    value_id residual = program_begin(bench, design->hidden, arena);
    for (uint32_t layer = 0; layer < COPIES; layer++)
        layer_append(&bench->program, design, residual);
    weight_id end = bench->program.weight_count;
    program_end_and_open(bench, residual, 0);
    struct gpu *gpu = bench->gpu;
    for (weight_id id = 0; id < end; id++)
        bench_check(bench, weight_upload(gpu, &gpu->weights[id],
                                         program_source(&bench->program, id), &bench->error));
    random_launch(bench->stream, gpu->values[residual], 2 * MAX_ROWS * design->hidden, 2);
    printf("%s\n", design->name);
}

static void route_start(struct bench *bench, uint32_t iteration)
{
    forward_route(bench->gpu, instruction_find(bench, OP_ROUTE, iteration) + ROUTE);
}

static void products_start(struct bench *bench, uint32_t iteration)
{
    const struct instruction *layer = instruction_find(bench, OP_ROUTE, iteration);
    forward_experts(bench->gpu, layer + GATE_UP);
    forward_experts(bench->gpu, layer + DOWN);
}

/* It leaves the residual stream alone, so that later routes stay random. */
static void combine_start(struct bench *bench, uint32_t iteration)
{
    const struct op *op = instruction_find(bench, OP_ROUTE, iteration)[COMBINE].op;
    forward_rows_queue(bench->gpu, op, bench->gpu->values[op->out]);
    forward_rows_flush(bench->gpu);
}

static uint32_t experts_read_so_far(struct bench *bench)
{
    struct route_counts counts = {0};
    cudaMemcpyAsync(&counts, bench->gpu->routes.counts, sizeof counts, cudaMemcpyDeviceToHost,
                    bench->stream->handle);
    bench_finish(bench);
    return counts.experts_read;
}

static void case_time(struct bench *bench, const struct design *design, uint32_t rows)
{
    double values = (double)rows * design->hidden;
    double weights = 3.0 * design->hidden * design->inner; /* of one expert */
    rows_upload(bench, 1, rows, 0);
    report(bench, "norm and router", route_start,
           (struct cost){.bytes = values * (4 + 2), .plain_flops = 2 * values * design->experts});
    uint32_t before = experts_read_so_far(bench);
    route_start(bench, 0);
    uint32_t experts = experts_read_so_far(bench) - before;
    char name[32];
    snprintf(name, sizeof name, "%u experts", experts);
    report(bench, name, products_start,
           (struct cost){.bytes = experts * weights * design->weight_bytes,
                         .flops = 2 * weights * rows * design->picks});
    report(bench, "combining", combine_start,
           (struct cost){.bytes = values * (design->picks + 1) * 4});
}

void experts_time(struct bench *bench)
{
    static const uint32_t row_counts[] = {1, 8, 32, MAX_BATCH, 2048, MAX_ROWS};
    for (const struct design *design = designs; design < designs + COUNT_OF(designs); design++) {
        struct arena arena = {.allocator = bench->gpu->config.allocator};
        struct bench other = *bench;
        layers_open(&other, design, &arena);
        for (size_t i = 0; i < COUNT_OF(row_counts); i++)
            case_time(&other, design, row_counts[i]);
        bench_close(&other);
        arena_free(&arena);
    }
}
