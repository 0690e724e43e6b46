/* Usage: bench_cpu_kernels [KERNELS [THREADS [bfloat16|fp8|4-bit [float32|fp8]]]]
 * Times the CPU device's products and attention inside whole steps at the shape of SmolLM2-135M, so
 * that each finds the caches as it would in use. An operation's floor is the longer of reading its
 * weights or KV once and doing its multiplications, at the ceilings measured just before.
 * The last two arguments are the formats of the layers' matrices and of the KV cache. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/samples.h"
#include "kernels/cpu/cpu.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    LAYERS = 30,
    HIDDEN = 576,
    HEADS = 9,
    KV_HEADS = 3,
    HEAD_SIZE = 64,
    KV_WIDTH = KV_HEADS * HEAD_SIZE,
    MLP = 1536,
    VOCABULARY = 49152,

    MAX_BATCH = 8,
    PROMPT_TOKENS = 512,
    DECODE_POSITION = 640,
    CONTEXT = 768,
    BLOCK_SIZE = 16,
    TABLE_BLOCKS = CONTEXT / BLOCK_SIZE,
    MAX_STEPS = 60,
    GROUP_COLUMNS = 128, /* in 4 bits */
};

enum operation {
    QKV,
    ATTENTION,
    OUTPUT,
    GATE_UP,
    DOWN,
    HEAD,
    OPERATION_COUNT,
};

static const struct {
    const char *name;
    enum weight_kind kind;
    uint32_t columns;
    uint32_t rows[WEIGHT_MAX_PARTS];
} operations[] = {
    [QKV] = {"qkv", WEIGHT_QKV, HIDDEN, {HIDDEN, KV_WIDTH, KV_WIDTH}},
    [ATTENTION] = {.name = "attention"},
    [OUTPUT] = {"output", WEIGHT_MATRIX, HIDDEN, {HIDDEN}},
    [GATE_UP] = {"gate, up", WEIGHT_GATE_UP, HIDDEN, {MLP, MLP}},
    [DOWN] = {"down", WEIGHT_MATRIX, MLP, {HIDDEN}},
    [HEAD] = {"head", WEIGHT_MATRIX, HIDDEN, {VOCABULARY}},
};

struct format {
    const char *name;
    enum packing packing;
    double weight_bytes; /* without the scales */
};

static const struct format formats[] = {
    {"bfloat16", PACKING_NONE, 2},
    {"fp8", PACKING_FP8, 1},
    {"4-bit", PACKING_GPTQ, 0.5},
};

/* Each of `sequences` has `tokens` from `position` on. */
struct step {
    const char *name;
    uint32_t sequences;
    uint32_t position;
    uint32_t tokens;
    uint32_t repeats;
};

/* One for each call of each operation. */
struct timings {
    uint64_t samples_ns[OPERATION_COUNT][MAX_STEPS * LAYERS];
    size_t counts[OPERATION_COUNT];
    uint64_t since_ns;
};

struct model {
    const struct format *format;
    bool kv_is_fp8;
    const struct weight *norm;
    const struct weight *weights[LAYERS][OPERATION_COUNT]; /* only the first layer has a head */
    struct timings *timings;
};

static void check(bool ok, const struct error *error)
{
    if (ok)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

static const struct weight *weight_make(struct device *device, const struct weight_source *source)
{
    struct error error;
    const struct weight *weight = device->ops->weight_load(device, source, &error);
    check(weight, &error);
    return weight;
}

/* The head is also the embedding, which is never quantized. */
static const struct format *operation_format(const struct model *model, enum operation op)
{
    return op == HEAD ? &formats[0] : model->format;
}

static struct tensor matrix_draw(enum packing packing, uint32_t rows, uint32_t columns,
                                 uint64_t seed)
{
    struct tensor matrix = {.rows = rows, .columns = columns, .seed = seed, .spread = 0.03F};
    if (packing_is_4_bit(packing))
        matrix.quantized = (struct quantized){
            packing, rows, columns, 1, GROUP_COLUMNS, .seed = seed, .spread = matrix.spread};
    return matrix;
}

static void model_load(struct model *model, struct device *device)
{
    struct tensor ones = {.rows = 1, .columns = HIDDEN, .center = 1};
    model->norm = weight_make(device, &(struct weight_source){WEIGHT_NORM, 1, .parts = {ones}});
    uint64_t seed = 0;
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        for (uint32_t op = 0; op < (layer ? HEAD : OPERATION_COUNT); op++) {
            enum packing packing = operation_format(model, op)->packing;
            struct weight_source source = {operations[op].kind,
                                           .rounds_to_fp8 = packing == PACKING_FP8};
            for (uint32_t i = 0; i < WEIGHT_MAX_PARTS && operations[op].rows[i]; i++) {
                source.parts[source.part_count++] =
                    matrix_draw(packing, operations[op].rows[i], operations[op].columns, ++seed);
            }
            model->weights[layer][op] = weight_make(device, &source);
        }
    }
}

static void lap(struct timings *timings, enum operation op, bool counts)
{
    uint64_t now_ns = clock_now_ns();
    if (counts)
        timings->samples_ns[op][timings->counts[op]++] = now_ns - timings->since_ns;
    timings->since_ns = now_ns;
}

/* On the CPU, an operation has ended when its call returns. */
static void model_forward(const void *context, struct device *device)
{
    const struct model *model = context;
    const struct device_ops *ops = device->ops;
    ops->embed(device, model->weights[0][HEAD]);
    model->timings->since_ns = clock_now_ns();
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        const struct weight *const *weights = model->weights[layer];
        bool counts = layer + 1 < LAYERS; /* the last one drops the rows that are not sampled */
        ops->project_qkv(device, layer, (struct qkv_weights){model->norm, .matrix = weights[QKV]});
        lap(model->timings, QKV, counts);
        ops->attend(device, layer, WINDOW_WHOLE);
        lap(model->timings, ATTENTION, counts);
        ops->project_residual(device, weights[OUTPUT]);
        lap(model->timings, OUTPUT, counts);
        ops->project_gated(device, model->norm, weights[GATE_UP]);
        lap(model->timings, GATE_UP, counts);
        ops->project_residual(device, weights[DOWN]);
        lap(model->timings, DOWN, counts);
    }
    ops->sample(device, model->norm, model->weights[0][HEAD]);
    lap(model->timings, HEAD, true);
}

static void step_run(struct device *device, struct step step)
{
    struct plan_span spans[MAX_BATCH];
    struct plan_sample samples[MAX_BATCH];
    struct plan_result results[MAX_BATCH];
    int32_t tokens[PROMPT_TOKENS];
    uint32_t blocks[MAX_BATCH * TABLE_BLOCKS];
    for (uint32_t i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = (int32_t)i;
    for (uint32_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = i;
    for (uint32_t i = 0; i < step.sequences; i++) {
        uint32_t first = i * step.tokens;
        spans[i] = (struct plan_span){i, step.position, first, step.tokens, i * TABLE_BLOCKS};
        samples[i] = (struct plan_sample){
            .row = first + step.tokens - 1, .slot = i, .given_token = PLAN_TOKEN_DRAWN};
    }
    struct plan plan = {
        .spans = spans,
        .tokens = tokens,
        .blocks = blocks,
        .samples = samples,
        .span_count = step.sequences,
        .token_count = step.sequences * step.tokens,
        .block_count = step.sequences * TABLE_BLOCKS,
        .sample_count = step.sequences,
    };
    struct error error;
    enum device_poll state;
    device->ops->launch(device, &plan, results);
    while ((state = device->ops->poll(device, &error)) == DEVICE_RUNNING)
        usleep(2000);
    check(state == DEVICE_DONE, &error);
}

struct work {
    double bytes;
    double flops;
};

static struct work work_count(const struct model *model, enum operation op, struct step step)
{
    double tokens = step.sequences * step.tokens;
    if (op == ATTENTION) {
        double keys = step.sequences * (step.position + step.tokens);
        double pairs = tokens * (step.position + (step.tokens + 1) / 2.0);
        double head_bytes =
            model->kv_is_fp8 ? HEAD_SIZE + sizeof(float) : HEAD_SIZE * sizeof(float);
        return (struct work){keys * 2 * KV_HEADS * head_bytes, pairs * 4 * HEADS * HEAD_SIZE};
    }
    const uint32_t *rows = operations[op].rows;
    double weights = (double)(rows[0] + rows[1] + rows[2]) * operations[op].columns;
    double uses = op == HEAD ? step.sequences : tokens;
    return (struct work){weights * operation_format(model, op)->weight_bytes, 2 * uses * weights};
}

static void step_report(struct device *device, const struct model *model, struct step step,
                        struct device_ceilings ceilings)
{
    struct timings *timings = model->timings;
    memset(timings->counts, 0, sizeof timings->counts);
    for (uint32_t i = 0; i < step.repeats; i++)
        step_run(device, step);
    printf("\n%-20s %9s %9s %9s\n", step.name, "median us", "floor us", "reached");
    for (uint32_t op = 0; op < OPERATION_COUNT; op++) {
        struct work work = work_count(model, op, step);
        double read_us = 1e6 * work.bytes / ceilings.read_bytes_per_s;
        double multiply_us = 1e6 * work.flops / ceilings.flops_per_s;
        double roofline_us = MAX(read_us, multiply_us);
        double median_us = samples_percentile_us(timings->samples_ns[op], timings->counts[op], 50);
        printf("  %-18s %9.1f %9.1f %8.0f%% of %s\n", operations[op].name, median_us, roofline_us,
               100 * roofline_us / median_us, read_us > multiply_us ? "memory" : "arithmetic");
    }
}

static bool formats_choose(struct model *model, const char *weights, const char *kv)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(weights, formats[i].name) == 0)
            model->format = &formats[i];
    }
    model->kv_is_fp8 = strcmp(kv, "fp8") == 0;
    return model->format && (model->kv_is_fp8 || strcmp(kv, "float32") == 0);
}

int main(int argc, char **argv)
{
    static struct timings timings;
    struct model model = {.timings = &timings};
    if (!formats_choose(&model, argc > 3 ? argv[3] : "bfloat16", argc > 4 ? argv[4] : "float32")) {
        fprintf(stderr, "Weights are bfloat16, fp8 or 4-bit, and KV is float32 or fp8.\n");
        return 1;
    }
    static const float frequencies[HEAD_SIZE / 2] = {1}; /* they make no difference to the time */
    struct device_config config = {
        .ordinal = DEVICE_CPU,
        .shape = {LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD_SIZE, MLP, VOCABULARY, 1e-5F,
                  .rope_frequencies = frequencies, .score_gain = 1},
        .limits = {BLOCK_SIZE, CONTEXT, MAX_BATCH, PROMPT_TOKENS, .max_samples = MAX_BATCH},
        .drawable_tokens = VOCABULARY,
        .dtype = DTYPE_BFLOAT16,
        .dtype_is_auto = true,
        .kv_is_fp8 = model.kv_is_fp8,
        .kernels = argc > 1 ? argv[1] : "auto",
        .threads = argc > 2 ? strtoul(argv[2], NULL, 10) : 0,
        .allocator = &allocator_system,
    };
    const struct device_ops *ops = &cpu_device_ops;
    struct error error;
    struct device *device = ops->open(&config, &error);
    check(device, &error);
    model_load(&model, device);
    check(ops->kv_allocate(device, MAX_BATCH * TABLE_BLOCKS, 0, &error) &&
              ops->warm_up(device, (struct forward){model_forward, &model}, &error),
          &error);
    /* Fills the cache that the timed steps will read. */
    uint32_t chunk = PROMPT_TOKENS / MAX_BATCH;
    for (uint32_t position = 0; position < DECODE_POSITION; position += chunk)
        step_run(device, (struct step){"", MAX_BATCH, position, chunk, 1});

    struct device_ceilings ceilings;
    check(ops->ceilings_measure(&config, &ceilings, &error), &error);
    printf("%s: reads %.1f GB/s, multiplies at %.0f GFLOP/s\n", device->info.name,
           ceilings.read_bytes_per_s / 1e9, ceilings.flops_per_s / 1e9);
    const struct step steps[] = {
        {"Decode, 1 row", 1, DECODE_POSITION, 1, MAX_STEPS},
        {"Decode, 8 rows", MAX_BATCH, DECODE_POSITION, 1, MAX_STEPS / 2},
        {"Prefill, 512 rows", 1, 0, PROMPT_TOKENS, 4},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        step_report(device, &model, steps[i], ceilings);
    ops->close(device);
    return 0;
}
