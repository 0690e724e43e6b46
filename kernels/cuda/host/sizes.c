/* Derives each size from the program and the limits. */
#include "kernels/cuda/host/sizes.h"

#include "kernels/cuda/experts/routes.h"
#include "kernels/cuda/host/bucket.h"
#include "kernels/cuda/sample/scratch.h"

enum {
    GRAPH_MAX_ROWS = 512, /* beyond this, launching costs little beside the work */
    GRAPH_LAYER_BYTES = 128 << 10,
    DRIVER_SLACK_BYTES = 128 << 20, /* code that loads on first use, and kernels' stacks */
    UPLOAD_MAX_BYTES = 64 << 20,
    KEY_FLOAT_ROWS = 1 << 30, /* these two are above any width */
    KEY_GROUPED_ROWS = 1 << 29,
};

struct value_format {
    const struct device_limits *limits;
    enum dtype dtype;
};

bool gemm_adds(const struct instruction *instruction)
{
    return instruction->op->kind == OP_LINEAR && instruction_ends_in(instruction, OP_ADD) &&
           instruction->epilogue->scale == 1 && !instruction->collective;
}

/* Gates and ups are padded separately, so that their columns line up. */
uint32_t gemm_outputs(const struct program *program, const struct instruction *instruction)
{
    uint32_t width = program->values[instruction->op->out].width;
    return instruction_ends_in(instruction, OP_GATE) ? 2 * padded(width / 2) : padded(width);
}

/* Two kinds of value share a buffer only with values of the same kind and width:
 * - Attention's result, if it has padding. Attention never writes the padding, which a matmul
 *   must read as zeros.
 * - Whatever a chain may read. A chain has no barrier between its rows. */
static uint32_t sharing_key(const struct program *program, const struct instruction *instruction,
                            const struct op *op)
{
    const struct value *value = &program->values[op->out];
    if (op->kind == OP_ATTEND)
        return padded(value->width) > value->width ? value->width : 0;
    if (value->type != VALUE_FLOAT32 || op->kind == OP_ROPE_TABLE ||
        instruction_ends_in(instruction, OP_SAMPLE))
        return 0;
    return value->width | (op_is_routed(op) ? KEY_GROUPED_ROWS : KEY_FLOAT_ROWS);
}

/* A rank's part of a collective goes to the group's buffer, a fused add goes straight to the
 * residual, and routes have a region. */
static bool is_stored(const struct instruction *instruction, const struct op *op)
{
    if (op->kind == OP_LINEAR || op->kind == OP_COMBINE)
        return !gemm_adds(instruction) && (!instruction->collective || !instruction->epilogue);
    return op->kind != OP_ROUTE;
}

static struct storage value_storage(const void *context, const struct program *program,
                                    const struct instruction *instruction, const struct op *op)
{
    const struct value_format *format = context;
    const struct value *value = &program->values[op->out];
    if (!is_stored(instruction, op))
        return (struct storage){0};
    uint64_t width =
        op->kind == OP_LINEAR ? gemm_outputs(program, instruction) : padded(value->width);
    uint64_t rows =
        value->rows == ROWS_TOKENS ? format->limits->step_tokens : format->limits->max_samples;
    size_t size = value->type == VALUE_FLOAT32 ? sizeof(float) : dtype_bytes(format->dtype);
    return (struct storage){rows * value->picks * width * size,
                            sharing_key(program, instruction, op)};
}

bool gpu_compile(struct compiled *compiled, const struct device_config *config, enum dtype dtype,
                 struct arena *arena, struct error *error)
{
    struct value_format format = {&config->limits, dtype};
    return compile(compiled, config->program, (struct storage_rule){value_storage, &format}, arena,
                   error);
}

/* Enough for any one tensor of a layer, within a limit. A larger tensor is uploaded in chunks. */
static uint64_t upload_bytes(const struct program *program)
{
    uint64_t elements = 0;
    for (weight_id i = 0; i < program->weight_count; i++) {
        const struct tensor *tensor = program->weights[i].source.parts;
        if (program->weights[i].layer != NO_LAYER)
            elements = MAX(elements, (uint64_t)padded(tensor->rows) * padded(tensor->columns));
    }
    return MIN(elements * sizeof(float), UPLOAD_MAX_BYTES);
}

static uint64_t grouped_input_bytes(const struct program *program, uint64_t rows, enum dtype dtype)
{
    uint64_t elements = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_ROUTE)
            elements =
                MAX(elements, rows * op->routing.picks * padded(program->values[op->in[0]].width));
    }
    return elements * dtype_bytes(dtype);
}

struct region_sizes region_sizes(const struct program *program, const struct step_builder *builder,
                                 enum dtype dtype)
{
    uint32_t rows = builder->limits.step_tokens;
    uint64_t vocabulary = program_vocabulary(program);
    uint64_t slots = builder->limits.max_batch;
    uint64_t samples = builder->limits.max_samples;
    return (struct region_sizes){{
        [REGION_FREQUENCIES] = program->frequency_count * sizeof(float),
        [REGION_PARTIALS] = partials_bytes(program, builder),
        [REGION_NEXT_TILE] = sizeof(uint32_t),
        [REGION_ROUTES] = routes_place(&(struct routes){0}, NULL, program, rows),
        [REGION_REORDERED] = grouped_input_bytes(program, rows, dtype),
        [REGION_COUNTS] = slots * vocabulary * sizeof(uint32_t),
        [REGION_LAST_TOKENS] = slots * sizeof(int32_t),
        [REGION_SPLITS] =
            samples * divide_up(vocabulary, SPLIT_TOKENS) * sizeof(struct split_summary),
        [REGION_SEARCHES] = samples * sizeof(struct filter_search),
        [REGION_RESULTS] = samples * sizeof(struct plan_result),
        [REGION_STEP] = step_builder_max_bytes(builder),
        [REGION_UPLOAD] = upload_bytes(program),
    }};
}

uint64_t logit_part_width(uint32_t vocabulary, uint32_t ranks)
{
    return padded(divide_up(vocabulary, ranks));
}

uint64_t parts_bytes(const struct device_config *config)
{
    const struct device_limits *limits = &config->limits;
    uint64_t ranks = config->collective.ranks;
    if (ranks <= 1)
        return 0;
    uint64_t values =
        (uint64_t)limits->step_tokens * padded(program_all_reduce_width(config->program));
    uint64_t one_shot = MIN(ranks * values, ONE_SHOT_MAX_VALUES);
    uint64_t two_shot = 2 * (values + ranks * WIDTH_MULTIPLE);
    uint64_t logits =
        ranks * limits->max_samples * logit_part_width(program_vocabulary(config->program), ranks);
    return MAX(MAX(one_shot, two_shot), logits) * sizeof(float);
}

uint32_t graph_max_rows(const struct device_limits *limits)
{
    return MIN(MIN(bucket_end(limits->max_batch), limits->step_tokens), GRAPH_MAX_ROWS);
}

uint32_t graphs_needed(const struct device_limits *limits)
{
    return bucket_index(graph_max_rows(limits)) + 1;
}

uint64_t driver_reserve_bytes(const struct program *program, uint64_t graphs)
{
    return DRIVER_SLACK_BYTES + graphs * program->kv_layer_count * GRAPH_LAYER_BYTES;
}

bool gpu_estimate_used_bytes(const struct device_config *config, uint64_t *bytes,
                             struct error *error)
{
    struct step_builder builder;
    step_builder_init(&builder, config, 1);
    struct region_sizes sizes = region_sizes(config->program, &builder, config->dtype);
    *bytes =
        parts_bytes(config) + driver_reserve_bytes(config->program, graphs_needed(&config->limits));
    for (int region = 0; region < REGION_COUNT; region++)
        *bytes += sizes.bytes[region];

    struct arena arena = {.allocator = config->allocator};
    struct compiled compiled;
    bool is_compiled = gpu_compile(&compiled, config, config->dtype, &arena, error);
    for (uint32_t i = 0; is_compiled && i < compiled.buffer_count; i++)
        *bytes += compiled.buffers[i].bytes;
    arena_free(&arena);
    return is_compiled;
}
