/* Usage: bench_cpu_kernels [KERNELS [THREADS [WEIGHTS [KV [dense|experts]]]]]
 * Times the CPU device's matmuls and attention inside whole steps at the shape of SmolLM2-135M, so
 * that each finds the processor's caches as it would in use. An operation's roofline is the longer
 * of reading its weights or KV once and doing its multiplications, at ceilings measured just
 * before. WEIGHTS and KV are the formats of the layers' matrices and of the KV cache. With
 * experts, a token uses as many weights as in the dense MLP. */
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
    EXPERTS = 32,
    PICKS = 4,

    MAX_BATCH = 8,
    PROMPT_TOKENS = 512,
    DECODE_POSITION = 640,
    CONTEXT = 768,
    BLOCK_SIZE = 16,
    TABLE_BLOCKS = CONTEXT / BLOCK_SIZE,
    MAX_STEPS = 60,
};

/* A layer's instructions, in their order, and then the head. */
enum operation {
    QKV,
    ATTENTION,
    OUTPUT,
    ROUTE,
    GATE_UP,
    DOWN,
    COMBINE,
    HEAD,
    OPERATION_COUNT,
};

static const char *const operation_names[] = {"qkv",      "attention", "output",  "route",
                                              "gate, up", "down",      "combine", "head"};

struct format {
    const char *name;
    enum packing packing;
    uint32_t group_columns;
};

static const struct format formats[] = {
    {"bfloat16", PACKING_NONE, 0},
    {"fp8", PACKING_FP8, 128},
    {"4-bit", PACKING_GPTQ, 128},
    {"mxfp4", PACKING_MXFP4, MXFP4_GROUP},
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
    /* Summed over the calls: the bytes of weights that were read, and the products that were added.
     */
    double bytes[OPERATION_COUNT];
    double products[OPERATION_COUNT];
};

struct model {
    const struct format *format;
    bool kv_is_fp8;
    bool has_experts;
    struct timings *timings;
};

static void check(bool ok, const struct error *error)
{
    if (ok)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

/* Not every matrix is quantized: the head and the routers never are, and in MXFP4 only experts. */
static double weight_bytes(const struct weight_source *source)
{
    enum packing packing = source->parts[0].quantized.packing;
    if (packing == PACKING_FP8 || source->rounds_to_fp8)
        return 1;
    return packing_is_4_bit(packing) ? 0.5 : 2; /* without the scales */
}

static struct program program_make(const struct model *model, struct arena *arena)
{
    static const float frequencies[HEAD_SIZE / 2] = {1}; /* they make no difference to the time */
    struct model_config config = {
        .family = model->has_experts ? &mixtral_family : &llama_family,
        .shape = {LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD_SIZE,
                  model->has_experts ? MLP / PICKS : MLP, VOCABULARY},
        .norm_epsilon = 1e-5F,
        .rope = {HEAD_SIZE, frequencies, .score_gain = 1, .table_gain = 1},
        .dtype = DTYPE_BFLOAT16,
        .quantization = {model->format->packing, 1, .group_columns = model->format->group_columns},
        .tied_head = true,
    };
    struct program program;
    struct error error;
    json_t *file = json_pack("{ss si si}", "model_type", config.family->model_type,
                             "num_local_experts", EXPERTS, "num_experts_per_tok", PICKS);
    check(builder_run(&program, &config, file, arena, &error) &&
              weights_bind(&program, &config, NULL, &error),
          &error);
    json_decref(file);
    return program;
}

/* Gives OPERATION_COUNT for an instruction that is not timed. */
static enum operation operation_of(const struct instruction *instruction)
{
    const struct op *op = instruction->op;
    if (op->kind == OP_ATTEND)
        return ATTENTION;
    if (op->kind == OP_ROUTE || op->kind == OP_COMBINE)
        return op->kind == OP_ROUTE ? ROUTE : COMBINE;
    if (op->kind != OP_LINEAR)
        return OPERATION_COUNT;
    if (instruction_ends_in(instruction, OP_SAMPLE))
        return HEAD;
    if (instruction_ends_in(instruction, OP_ROPE_STORE))
        return QKV;
    if (instruction_ends_in(instruction, OP_GATE))
        return GATE_UP;
    return instruction_ends_in(instruction - 1, OP_GATE) ? DOWN : OUTPUT;
}

/* `experts` is how many the layer's rows picked. */
static void call_count(struct timings *timings, enum operation operation, const struct cpu *cpu,
                       const struct op *op, uint32_t experts)
{
    double rows = cpu_row_count(cpu, op->out);
    double inputs = cpu_width(cpu, op->in[0]);
    if (op->kind == OP_COMBINE) {
        timings->products[operation] += rows * PICKS * inputs;
        return;
    }
    const struct weight_source *source = program_source(cpu->config.program, op->weights[0]);
    double weights = inputs * weight_outputs(source);
    timings->bytes[operation] += weights * weight_bytes(source) * (op_is_routed(op) ? experts : 1);
    timings->products[operation] += weights * rows * (op_is_routed(op) ? PICKS : 1);
}

/* Runs the forward pass on this thread, in place of the device's step thread. The end of the last
 * layer is not counted, because it drops the rows that are not sampled. */
static void forward_time(struct cpu *cpu, struct timings *timings)
{
    const struct compiled *compiled = &cpu->compiled;
    tokens_list(cpu);
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        const struct op *op = instruction->op;
        if (op->kind == OP_ROUTE)
            cpu->experts_read = 0;
        uint64_t start_ns = clock_now_ns();
        forward_run_instruction(cpu, instruction);
        uint64_t duration_ns = clock_now_ns() - start_ns;

        enum operation operation = operation_of(instruction);
        bool has_all_rows = compiled->program.values[op->out].rows == ROWS_TOKENS;
        if (operation == OPERATION_COUNT || (operation != HEAD && !has_all_rows))
            continue;
        timings->samples_ns[operation][timings->counts[operation]++] = duration_ns;
        if (operation != ATTENTION)
            call_count(timings, operation, cpu, op, cpu->experts_read);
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
    const struct timings *timings = model->timings;
    double calls = (double)timings->counts[op];
    return (struct work){timings->bytes[op] / calls, 2 * timings->products[op] / calls};
}

static void step_report(struct device *device, const struct model *model, struct step step,
                        struct device_ceilings ceilings)
{
    struct timings *timings = model->timings;
    memset(timings, 0, sizeof *timings);
    for (uint32_t i = 0; i < step.repeats; i++)
        step_run(device, step, timings);
    printf("\n%-20s %9s %9s %9s\n", step.name, "median us", "roofline", "reached");
    for (uint32_t op = 0; op < OPERATION_COUNT; op++) {
        if (timings->counts[op] == 0)
            continue;
        struct work work = work_count(model, op, step);
        double read_us = 1e6 * work.bytes / ceilings.read_bytes_per_s;
        double multiply_us = 1e6 * work.flops / ceilings.flops_per_s;
        double roofline_us = MAX(read_us, multiply_us);
        double median_us = samples_percentile_us(timings->samples_ns[op], timings->counts[op], 50);
        printf("  %-18s %9.1f %9.1f %8.0f%% of %s\n", operation_names[op], median_us, roofline_us,
               100 * roofline_us / median_us, read_us > multiply_us ? "memory" : "arithmetic");
    }
}

static bool model_choose(struct model *model, const char *weights, const char *kv, const char *mlp)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(weights, formats[i].name) == 0)
            model->format = &formats[i];
    }
    model->kv_is_fp8 = strcmp(kv, "fp8") == 0;
    model->has_experts = strcmp(mlp, "experts") == 0;
    return model->format && (model->kv_is_fp8 || strcmp(kv, "float32") == 0) &&
           (model->has_experts || strcmp(mlp, "dense") == 0);
}

int main(int argc, char **argv)
{
    static struct timings timings;
    struct model model = {.timings = &timings};
    if (!model_choose(&model, argc > 3 ? argv[3] : "bfloat16", argc > 4 ? argv[4] : "float32",
                      argc > 5 ? argv[5] : "dense")) {
        fprintf(stderr, "Weights are bfloat16, fp8, 4-bit or mxfp4, KV is float32 or fp8, and the "
                        "MLP is dense or experts.\n");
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
