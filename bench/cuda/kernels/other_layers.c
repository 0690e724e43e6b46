/* Small programs for layers that the shape lacks, such as the heads that differ most from a
 * Llama's. */
#include <stdio.h>

#include "bench/cuda/kernels/bench.h"

enum {
    VOCABULARY = 64,
};

static const struct design {
    const char *name;
    struct heads heads;
    uint32_t window;
    bool has_norms;
    bool has_sinks;
} designs[] = {
    {"Gemma-4-26B's heads of 256, with no window", {16, 8, 256}, WINDOW_WHOLE, .has_norms = true},
    {"Gemma-4-26B's heads of 512", {16, 2, 512}, WINDOW_WHOLE, .has_norms = true},
    {"Phi-3-mini's heads of 96", {32, 32, 96}, .window = WINDOW_WHOLE},
    {"gpt-oss's heads of 64", {64, 8, 64}, WINDOW_WHOLE, .has_sinks = true},
    {"gpt-oss's heads of 64, with a window of 128", {64, 8, 64}, 128, .has_sinks = true},
};

size_t other_layers_count(void)
{
    return COUNT_OF(designs);
}

weight_id weight_declare(struct program *program, enum weight_kind kind, uint32_t rows,
                         uint32_t columns)
{
    struct tensor part = {.dtype = DTYPE_BFLOAT16,
                          .rows = rows,
                          .columns = columns,
                          .seed = program->weight_count,
                          .spread = 0.02F};
    struct program_weight weight = {
        .source = {kind, kind == WEIGHT_GATE_UP ? 2 : 1, .parts = {part, part}}};
    return program_add_weight(program, &weight);
}

/* A norm, and then a matmul of the residual stream. */
static value_id projection_append(struct program *program, value_id residual, uint32_t outputs,
                                  enum value_type type)
{
    uint32_t hidden = program->values[residual].width;
    weight_id norm = weight_declare(program, WEIGHT_VECTOR, 1, hidden);
    value_id normed = program_norm(program, residual, norm, 1e-6F, 1, VALUE_ACTIVATION);
    return program_linear(program, normed, weight_declare(program, WEIGHT_MATRIX, outputs, hidden),
                          type);
}

static void layer_append(struct program *program, const struct design *design, value_id residual,
                         value_id table)
{
    struct heads heads = design->heads;
    uint32_t layer = program_add_kv_layer(program, heads, design->window);
    weight_id norm =
        design->has_norms ? weight_declare(program, WEIGHT_VECTOR, 1, heads.size) : NO_WEIGHT;
    weight_id sinks =
        design->has_sinks ? weight_declare(program, WEIGHT_VECTOR, 1, heads.query) : NO_WEIGHT;
    struct rope_store_options rope = {norm, norm, 1e-6F, {.normalizes_values = design->has_norms}};
    value_id x = projection_append(program, residual, (heads.query + 2 * heads.kv) * heads.size,
                                   VALUE_ACTIVATION);
    x = program_rope_store(program, x, table, layer, rope);
    x = program_attend(program, x, layer, (struct attend_options){.scale = 1, .sinks = sinks});
    weight_id output = weight_declare(program, WEIGHT_MATRIX, program->values[residual].width,
                                      heads.query * heads.size);
    program_add(program, residual, program_linear(program, x, output, VALUE_FLOAT32), 1);
}

value_id program_begin(struct bench *bench, uint32_t hidden, struct arena *arena)
{
    struct program *program = &bench->program;
    *program = (struct program){.arena = arena};
    return program_embed(program, weight_declare(program, WEIGHT_MATRIX, VOCABULARY, hidden), 1);
}

void program_end_and_open(struct bench *bench, value_id residual, size_t attention)
{
    const struct design *design = &designs[attention];
    struct program *program = &bench->program;
    value_id table = program_rope_table(program, NULL, design->heads.size, 1);
    for (uint32_t layer = 0; layer < COPIES; layer++)
        layer_append(program, design, residual, table);
    program_sample(program, projection_append(program, residual, VOCABULARY, VALUE_FLOAT32), 0);
    bench_check(bench, !program->arena->failed || error_no_memory(&bench->error));
    bench_check(bench, program_assign_caches(program, &bench->error));
    struct device_config config = bench->gpu->config;
    config.program = program;
    config.drawable_tokens = VOCABULARY;
    config.kernels = "own"; /* no plain matmul is timed, so none need be tuned */
    bench_open(bench, &config);
}

void other_layers_open(struct bench *bench, size_t index, struct arena *arena)
{
    program_end_and_open(bench, program_begin(bench, WIDTH_MULTIPLE, arena), index);
    printf("%s\n", designs[index].name);
}
