/* Usage: bench_cpu_kernels [KERNELS [THREADS [bfloat16|fp8|4-bit [float32|fp8]]]]
 * Times the CPU device's matmuls and attention inside whole steps at the shape of SmolLM2-135M, so
 * that each finds the processor's caches as it would in use. An operation's roofline is the longer
 * of reading its weights or KV once and doing its multiplications, at ceilings measured just
 * before. The last two arguments are the formats of the layers' matrices and of the KV cache. */
#include <stdio.h>
#include <string.h>

#include "bench/samples.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/forward.h"
#include "kernels/cpu/ops/tokens.h"
#include "model/families/family.h"
#include "model/weights.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    LAYERS = 30,
    HIDDEN = 576,
    HEADS = 9,
    KV_HEADS = 3,
    HEAD_SIZE = 64,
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

/* A layer's instructions, in their order, and then the head. */
enum operation {
    QKV,
    ATTENTION,
    OUTPUT,
    GATE_UP,
    DOWN,
    HEAD,
    OPERATION_COUNT,
};

static const char *const operation_names[] = {"qkv",      "attention", "output",
                                              "gate, up", "down",      "head"};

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
    double weights[OPERATION_COUNT]; /* in the operation's matrix */
};

struct model {
    const struct format *format;
    bool kv_is_fp8;
    struct timings *timings;
};

static void check(bool ok, const struct error *error)
{
    if (ok)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

/* The head is also the embedding, which is never quantized. */
static const struct format *operation_format(const struct model *model, enum operation op)
{
    return op == HEAD ? &formats[0] : model->format;
}

static struct program program_make(const struct model *model, struct arena *arena)
{
    static const float frequencies[HEAD_SIZE / 2] = {1}; /* they make no difference to the time */
    struct model_config config = {
        .family = &llama_family,
        .shape = {LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD_SIZE, MLP, VOCABULARY},
        .norm_epsilon = 1e-5F,
        .rope = {frequencies, 1},
        .dtype = DTYPE_BFLOAT16,
        .quantization = {model->format->packing, 1, .group_columns = GROUP_COLUMNS},
        .tied_head = true,
    };
    struct program program;
    struct error error;
    check(builder_run(&program, &config, NULL, arena, &error) &&
              weights_bind(&program, &config, NULL, &error),
          &error);
    return program;
}

/* Runs the forward pass on this thread, in place of the device's step thread. The last layer is not
 * counted, because it drops the rows that are not sampled. */
static void forward_time(struct cpu *cpu, struct timings *timings)
{
    const struct compiled *compiled = &cpu->compiled;
    uint32_t counted = 0;
    tokens_list(cpu);
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        const struct op *op = instruction->op;
        uint64_t start_ns = clock_now_ns();
        forward_run_instruction(cpu, instruction);
        uint64_t duration_ns = clock_now_ns() - start_ns;

        bool is_head = instruction_ends_in(instruction, OP_SAMPLE);
        bool is_in_layer = op->kind == OP_LINEAR || op->kind == OP_ATTEND;
        if (!is_head && (!is_in_layer || counted == (LAYERS - 1) * HEAD))
            continue;
        enum operation operation = is_head ? HEAD : counted++ % HEAD;
        timings->samples_ns[operation][timings->counts[operation]++] = duration_ns;
        timings->weights[operation] = (double)cpu_width(cpu, op->in[0]) * cpu_width(cpu, op->out);
    }
}

static void step_run(struct device *device, struct step step, struct timings *timings)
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
    cpu_of(device)->step = (struct cpu_step){&plan, results};
    forward_time(cpu_of(device), timings);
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
    double weights = model->timings->weights[op];
    double uses = op == HEAD ? step.sequences : tokens;
    return (struct work){weights * operation_format(model, op)->weight_bytes, 2 * uses * weights};
}

static void step_report(struct device *device, const struct model *model, struct step step,
                        struct device_ceilings ceilings)
{
    struct timings *timings = model->timings;
    memset(timings->counts, 0, sizeof timings->counts);
    for (uint32_t i = 0; i < step.repeats; i++)
        step_run(device, step, timings);
    printf("\n%-20s %9s %9s %9s\n", step.name, "median us", "roofline", "reached");
    for (uint32_t op = 0; op < OPERATION_COUNT; op++) {
        struct work work = work_count(model, op, step);
        double read_us = 1e6 * work.bytes / ceilings.read_bytes_per_s;
        double multiply_us = 1e6 * work.flops / ceilings.flops_per_s;
        double roofline_us = MAX(read_us, multiply_us);
        double median_us = samples_percentile_us(timings->samples_ns[op], timings->counts[op], 50);
        printf("  %-18s %9.1f %9.1f %8.0f%% of %s\n", operation_names[op], median_us, roofline_us,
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
    struct arena arena = {.allocator = &allocator_system};
    struct program program = program_make(&model, &arena);
    struct device_config config = {
        .ordinal = DEVICE_CPU,
        .program = &program,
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
    for (weight_id i = 0; i < program.weight_count; i++)
        check(ops->weight_load(device, i, program_source(&program, i), &error), &error);
    check(ops->kv_allocate(device, MAX_BATCH * TABLE_BLOCKS, 0, &error), &error);
    /* Fills the cache that the timed steps will read. */
    uint32_t chunk = PROMPT_TOKENS / MAX_BATCH;
    for (uint32_t position = 0; position < DECODE_POSITION; position += chunk)
        step_run(device, (struct step){"", MAX_BATCH, position, chunk, 1}, &timings);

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
    arena_free(&arena);
    return 0;
}
