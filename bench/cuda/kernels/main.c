/* Times each kernel of the CUDA back end at a model's shape, against its roofline.
 *
 *   cuda_kernels [--quick] SHAPE_FOLDER [GROUP...]
 *
 * Launches go round several copies of the weights and the KV, so that the L2 cache serves only the
 * smallest cases. --quick times one launch of each case, to show that all of them run. */
#include <stdio.h>
#include <string.h>

#include "bench/cuda/kernels/bench.h"
#include "kernels/cuda/module.h"
#include "kernels/draw.h"
#include "model/builder/builder.h"
#include "model/config/config.h"
#include "runtime/allocator.h"

extern const struct cuda_module troupe_cuda_module;

const struct instruction *instruction_find(const struct bench *bench, enum op_kind kind,
                                           uint32_t iteration)
{
    const struct instruction *instruction = bench->gpu->compiled.instructions;
    for (uint32_t skipped = 0;; instruction++) {
        bool has_kind = instruction->op->kind == kind || instruction_ends_in(instruction, kind);
        if (has_kind && skipped++ == iteration % COPIES)
            return instruction;
    }
}

void plan_upload(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position,
                 struct plan_sample sample)
{
    struct gpu *gpu = bench->gpu;
    struct plan *plan = &bench->plan;
    uint32_t blocks = divide_up(position + tokens, BLOCK_SIZE);
    plan->span_count = plan->sample_count = spans;
    plan->token_count = spans * tokens;
    plan->block_count = spans * blocks;
    for (uint32_t i = 0; i < spans; i++) {
        plan->spans[i] = (struct plan_span){i, position, i * tokens, tokens, i * blocks};
        sample.draw_key = draw_bits(0, i);
        sample.slot = sample.row = i;
        plan->samples[i] = sample;
        plan->samples[i].draft_number = i % (sample.draft_number + 1);
    }
    char *pinned = gpu->queued_steps[0].pinned_step;
    size_t bytes = step_builder_write(&gpu->step_builder, plan, 0, pinned,
                                      gpu->regions[REGION_STEP], &gpu->step);
    cudaMemcpyAsync(gpu->regions[REGION_STEP], pinned, bytes, cudaMemcpyHostToDevice,
                    bench->stream->handle);
    bench_finish(bench);
}

void rows_upload(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position)
{
    plan_upload(bench, spans, tokens, position, (struct plan_sample){0});
}

/* The plan has random tokens, and its blocks are in a random order. */
static void plan_make(struct bench *bench, struct arena *arena)
{
    struct plan *plan = &bench->plan;
    plan->spans = arena_new(arena, MAX_BATCH, sizeof *plan->spans);
    plan->samples = arena_new(arena, MAX_BATCH, sizeof *plan->samples);
    plan->tokens = plan->history = arena_new(arena, MAX_ROWS, sizeof *plan->tokens);
    plan->blocks = arena_new(arena, BLOCKS, sizeof *plan->blocks);
    bench_check(bench, !arena->failed || error_no_memory(&bench->error));
    for (uint32_t i = 0; i < MAX_ROWS; i++)
        plan->tokens[i] = (int32_t)(draw_bits(1, i) % bench->shape.vocabulary);
    for (uint32_t i = 0; i < BLOCKS; i++) {
        uint32_t other = draw_bits(0, i) % (i + 1);
        plan->blocks[i] = plan->blocks[other];
        plan->blocks[other] = i;
    }
}

void bench_open(struct bench *bench, const struct device_config *config)
{
    const struct device_ops *ops = troupe_cuda_module.ops;
    struct device *device = ops->open(config, &bench->error);
    bench_check(bench, device);
    bench_check(bench, ops->kv_allocate(device, BLOCKS, SWAP_BLOCKS, &bench->error));
    struct gpu *gpu = bench->gpu = gpu_of(device);
    bench->stream = &gpu->context.stream;
    context_enter(&gpu->context);
    for (uint32_t plane = 0; plane < gpu->kv_pool.layout.planes; plane++)
        random_launch(bench->stream, gpu->kv_pool.blocks + plane * gpu->kv_pool.plane_bytes,
                      gpu->kv_pool.plane_bytes / 2, 2);
}

void bench_close(struct bench *bench)
{
    context_leave(&bench->gpu->context);
    bench->gpu->device.ops->close(&bench->gpu->device);
}

static void device_open(struct bench *bench, const char *folder, struct arena *arena)
{
    const struct device_ops *ops = troupe_cuda_module.ops;
    struct error *error = &bench->error;
    struct model_config model;
    bench_check(bench,
                cuInit(0) == CUDA_SUCCESS || error_set(error, TROUPE_NOT_FOUND, "there is no GPU"));
    struct snapshot snapshot;
    bench_check(bench, snapshot_init(&snapshot, folder, arena, error));
    bench_check(bench, config_read(&model, &snapshot, true, error));
    snapshot_close(&snapshot);
    model.shape.layers = COPIES + 1; /* the last does less, and is not timed */
    bench_check(bench, builder_run(&bench->program, &model, NULL, arena, error));
    struct device_config config = {
        .program = &bench->program,
        .limits = {BLOCK_SIZE, MAX_CONTEXT, MAX_BATCH, MAX_ROWS, .max_samples = MAX_BATCH},
        .drawable_tokens = model.shape.vocabulary,
        .dtype = model.dtype == DTYPE_FLOAT16 ? DTYPE_FLOAT16 : DTYPE_BFLOAT16,
        .kernels = "auto",
        .allocator = &allocator_system,
    };
    bench_check(bench, ops->ceilings_measure(&config, &bench->ceilings, error));
    bench_open(bench, &config);
    printf("%s on %s\n", folder, bench->gpu->device.info.name);
    bench->shape = model.shape;
}

static void values_find(struct bench *bench)
{
    const struct model_shape *shape = &bench->shape;
    const struct program *program = &bench->gpu->compiled.program;
    const struct instruction *mlp = instruction_find(bench, OP_GATE, 0);
    void **values = bench->gpu->values;
    bench->widths = (struct widths){
        .hidden = padded(shape->hidden),
        .qkv = padded((shape->heads + 2 * shape->kv_heads) * shape->head_size),
        .query = padded(shape->heads * shape->head_size),
        .mlp = padded(shape->mlp),
        .vocabulary = padded(shape->vocabulary),
    };
    bench->activations = (struct activations){
        .residual = values[mlp->norm->in[0]],
        .normed = values[mlp->norm->out],
        .projected = values[mlp->op->out],
        .gated = values[mlp->epilogue->out],
        .logits = values[program_logits(program)],
    };
}

static void scratch_fill(struct bench *bench)
{
    struct gpu *gpu = bench->gpu;
    bench->scratch = context_allocate(&gpu->context, MEMORY_GPU, SCRATCH_BYTES, "the weights",
                                      "Use a larger GPU", &bench->error);
    bench_check(bench, bench->scratch);
    random_launch(bench->stream, bench->scratch, SCRATCH_BYTES / 2, 2);
}

int main(int argc, char **argv)
{
    /* RoPE and swapping overwrite the cache, so attention goes before them. */
    static const struct {
        const char *name;
        void (*time)(struct bench *bench);
    } groups[] = {
        {"attention", attention_time}, {"sampler", sampler_time}, {"products", gemms_time},
        {"quantized", quantized_time}, {"experts", experts_time}, {"rows", rows_time},
        {"transfers", transfers_time},
    };
    struct bench bench = {.is_quick = argc > 1 && strcmp(argv[1], "--quick") == 0};
    argc -= bench.is_quick;
    argv += bench.is_quick;
    if (argc < 2) {
        fprintf(stderr, "usage: cuda_kernels [--quick] SHAPE_FOLDER "
                        "[attention|sampler|products|quantized|experts|rows|transfers ...]\n");
        return 2;
    }
    struct arena arena = {.allocator = &allocator_system};
    device_open(&bench, argv[1], &arena);
    values_find(&bench);
    scratch_fill(&bench);
    plan_make(&bench, &arena);
    rooflines_measure(&bench);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        bool is_wanted = argc == 2;
        for (int word = 2; word < argc; word++)
            is_wanted |= strcmp(argv[word], groups[i].name) == 0;
        if (is_wanted)
            groups[i].time(&bench);
    }
    bench_close(&bench);
    arena_free(&arena);
    return 0;
}
