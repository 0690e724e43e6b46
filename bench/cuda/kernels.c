/* Times each kernel of the CUDA back end at a model's shape, against its own floor: the longer of
 * its least bytes over the read ceiling and its arithmetic over the product ceiling.
 *
 *   cuda_kernels SHAPE_FOLDER [products|rows|attention|sampler ...]
 *
 * Launches go round several copies of the weights and the KV, so that the L2 cache serves only the
 * smallest cases. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/module.h"
#include "kernels/draw.h"
#include "model/config.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    COPIES = 4, /* layers of KV */
    MAX_ROWS = 8192,
    MAX_BATCH = 256,
    BLOCK_SIZE = 16,
    BLOCKS = 10240,
    LAUNCHES = 12,
    TRIES = 5,
};

#define SCRATCH_BYTES (UINT64_C(3) << 30)

extern const struct cuda_module troupe_cuda_module;

struct bench {
    struct gpu *gpu;
    const struct stream *stream;
    const struct device_shape *shape;
    struct device_ceilings ceilings;
    char *scratch; /* random numbers, for weights */
    struct plan plan;
    struct product product;
};

struct cost {
    double bytes;
    double flops;
};

typedef void launch_fn(struct bench *bench, uint32_t turn);

static struct error error;

static void check(bool succeeded)
{
    if (!succeeded) {
        fprintf(stderr, "cuda_kernels: %s\n", error.message);
        exit(1);
    }
}

static void finish(struct bench *bench)
{
    check(context_finish(&bench->gpu->context, "running a kernel", &error));
}

static int doubles_compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median of several replays of a graph, which leaves no gaps for the host. */
static double launch_time_s(struct bench *bench, launch_fn *launch)
{
    cudaStream_t stream = bench->stream->handle;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaEvent_t events[TRIES + 1];
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    for (uint32_t turn = 0; turn < LAUNCHES; turn++)
        launch(bench, turn);
    check(cuda_check(cudaStreamEndCapture(stream, &graph), "recording", &error) &&
          cuda_check(cudaGraphInstantiate(&executable, graph, 0), "recording", &error));
    for (int i = 0; i <= TRIES; i++) {
        cudaGraphLaunch(executable, stream);
        cudaEventCreate(&events[i]);
        cudaEventRecord(events[i], stream);
    }
    finish(bench);
    double times_s[TRIES];
    for (int i = 0; i < TRIES; i++) {
        float time_ms = NAN;
        cudaEventElapsedTime(&time_ms, events[i], events[i + 1]);
        cudaEventDestroy(events[i]);
        times_s[i] = time_ms / 1e3 / LAUNCHES;
    }
    cudaEventDestroy(events[TRIES]);
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
    qsort(times_s, TRIES, sizeof *times_s, doubles_compare);
    return times_s[TRIES / 2];
}

static void report(struct bench *bench, const char *name, launch_fn *launch, struct cost cost)
{
    double time_s = launch_time_s(bench, launch);
    double floor_s = fmax(cost.bytes / bench->ceilings.read_bytes_per_s,
                          cost.flops / bench->ceilings.flops_per_s);
    const struct plan_span *span = bench->plan.spans;
    printf("%-15s %3u x %4u after %5u %9.1f us %4.0f%% of floor %5.2f TB/s %4.0f TFLOP/s\n", name,
           bench->plan.span_count, span->token_count, span->position, time_s * 1e6,
           100 * floor_s / time_s, cost.bytes / time_s / 1e12, cost.flops / time_s / 1e12);
    fflush(stdout);
}

/* Stages `spans` sequences that each add `tokens` to `position`, and draw as `sample` says. */
static void plan_stage(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position,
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
    }
    char *pinned = gpu->flights[0].staged;
    size_t bytes = stager_write(&gpu->stager, plan, 0, pinned, gpu->staged, &gpu->step);
    cudaMemcpyAsync(gpu->staged, pinned, bytes, cudaMemcpyHostToDevice, bench->stream->handle);
    finish(bench);
}

static void rows_stage(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position)
{
    plan_stage(bench, spans, tokens, position, (struct plan_sample){0});
}

/* ---- Products ------------------------------------------------------------------------------- */

static void product_start(struct bench *bench, uint32_t turn)
{
    struct product product = bench->product;
    uint64_t bytes = UINT64_C(2) * product.shape.outputs * product.shape.inputs;
    product.matrix = bench->scratch + turn % (SCRATCH_BYTES / bytes) * bytes;
    const struct gpu *gpu = bench->gpu;
    if (product.shape.outputs == 2 * gpu->widths.mlp &&
        multiplier_is_narrow(&gpu->multiplier, product.rows))
        product_gated_launch(bench->stream, product, NULL);
    else
        multiplier_launch(&gpu->multiplier, product);
}

static void products_time(struct bench *bench)
{
    static const uint32_t row_counts[] = {1, PRODUCT_NARROW_ROWS, 64, MAX_BATCH, 2048};
    const struct widths *w = &bench->gpu->widths;
    const struct activations *a = &bench->gpu->activations;
    const struct {
        const char *name;
        struct product_shape shape;
        void *output;
    } products[] = {
        {"QKV product", {w->qkv, w->hidden, PRODUCT_STORE_DTYPE}, a->projected},
        {"output product", {w->hidden, w->query, PRODUCT_ADD_TO_FLOAT}, a->residual},
        {"gate and up", {2 * w->mlp, w->hidden, PRODUCT_STORE_DTYPE}, a->projected},
        {"down product", {w->hidden, w->mlp, PRODUCT_ADD_TO_FLOAT}, a->residual},
        {"head", {w->vocabulary, w->hidden, PRODUCT_STORE_FLOAT}, a->logits},
    };
    for (size_t r = 0; r < COUNT_OF(row_counts); r++) {
        uint32_t rows = row_counts[r];
        rows_stage(bench, 1, rows, 0);
        for (size_t i = 0; i < COUNT_OF(products) - (rows > MAX_BATCH); i++) {
            struct product_shape shape = products[i].shape;
            bench->product =
                (struct product){shape, NULL, bench->scratch, products[i].output, rows};
            double weights = (double)shape.outputs * shape.inputs;
            report(bench, products[i].name, product_start,
                   (struct cost){2 * weights, 2 * weights * rows});
        }
    }
}

/* ---- Norm, RoPE and activation -------------------------------------------------------------- */

static void norm_start(struct bench *bench, uint32_t turn)
{
    (void)turn;
    const struct activations *a = &bench->gpu->activations;
    struct rms_norm norm = {.residual = a->residual,
                            .weight = a->logits,
                            .output = a->normed,
                            .hidden = bench->shape->hidden,
                            .width = bench->gpu->widths.hidden,
                            .epsilon = 1};
    norm_launch(bench->stream, norm, bench->plan.token_count);
}

static void rope_start(struct bench *bench, uint32_t turn)
{
    layers_turn(bench->gpu, turn % COPIES, NULL);
}

static void activation_start(struct bench *bench, uint32_t turn)
{
    (void)turn;
    const struct activations *a = &bench->gpu->activations;
    struct activation activation = {a->projected, NULL, a->gated, bench->gpu->widths.mlp};
    activation_launch(bench->stream, activation, bench->plan.token_count);
}

/* At the most rows, whose activations outgrow the cache. */
static void rows_time(struct bench *bench)
{
    const struct widths *w = &bench->gpu->widths;
    double rows = MAX_ROWS;
    rows_stage(bench, 1, MAX_ROWS, 0);
    report(bench, "norm", norm_start, (struct cost){.bytes = rows * w->hidden * (4 + 2)});
    report(bench, "RoPE", rope_start, (struct cost){.bytes = rows * w->qkv * (2 + 2)});
    report(bench, "activation", activation_start, (struct cost){.bytes = rows * w->mlp * 3 * 2});
}

/* ---- Attention ------------------------------------------------------------------------------ */

static void attention_start(struct bench *bench, uint32_t turn)
{
    bench->gpu->inner = bench->scratch;
    layers_attend(&bench->gpu->device, turn % COPIES);
}

static uint16_t *attention_fetch(struct bench *bench, size_t count)
{
    void *attended = bench->gpu->activations.attended;
    uint16_t *output = malloc(2 * count);
    check(output || error_no_memory(&error));
    cudaMemsetAsync(attended, 0xFF, 2 * count, bench->stream->handle);
    attention_start(bench, 0);
    cudaMemcpyAsync(output, attended, 2 * count, cudaMemcpyDeviceToHost, bench->stream->handle);
    finish(bench);
    return output;
}

/* A time is worth nothing unless wide tiles give the bits of the narrow ones, which are staged. */
static void wide_tiles_time(struct bench *bench, struct cost cost)
{
    struct plan_span span = bench->plan.spans[0];
    size_t count = (size_t)bench->plan.token_count * bench->gpu->widths.query;
    uint16_t *expected = attention_fetch(bench, count);
    bench->gpu->stager.cuts_wide_tiles = true;
    rows_stage(bench, bench->plan.span_count, span.token_count, span.position);
    uint16_t *got = attention_fetch(bench, count);
    size_t differing = 0;
    for (size_t i = 0; i < count; i++)
        differing += got[i] != expected[i];
    free(expected);
    free(got);
    check(!differing || error_set(&error, TROUPE_DEVICE, "%zu of %zu outputs of wide tiles differ",
                                  differing, count));
    report(bench, "  in wide tiles", attention_start, cost);
}

static void attention_time(struct bench *bench)
{
    static const uint32_t cases[][3] = {
        {1, 1, 639}, {1, 1, 31999}, {64, 1, 2047}, {MAX_BATCH, 1, 639},
        {8, 512, 0}, {1, 2048, 0},  {1, 8192, 0},  {1, 1001, 20003},
    };
    const struct device_shape *shape = bench->shape;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double spans = cases[i][0];
        double tokens = cases[i][1];
        double position = cases[i][2];
        bench->gpu->stager.cuts_wide_tiles = false;
        rows_stage(bench, cases[i][0], cases[i][1], cases[i][2]);
        struct cost cost = {
            .bytes = spans * (position + tokens) * shape->kv_heads * shape->head_size * 2 * 2,
            .flops = spans * tokens * (position + tokens / 2) * shape->heads * shape->head_size * 4,
        };
        report(bench, "attention", attention_start, cost);
        if (tokens > 1 && attention_wide_exists())
            wide_tiles_time(bench, cost);
    }
}

/* ---- Sampling ------------------------------------------------------------------------------- */

static void sampler_start(struct bench *bench, uint32_t turn)
{
    (void)turn;
    struct sampler sampler = bench->gpu->sampler;
    sampler.samples = bench->gpu->step.samples;
    sampler_launch(bench->stream, sampler, bench->plan.samples, bench->plan.sample_count);
}

static void sampler_time(struct bench *bench)
{
    static const struct {
        const char *name;
        struct plan_sample sample;
    } cases[] = {
        {"greedy", {.top_p = 1}},
        {"temperature", {.temperature = 0.8F, .top_p = 1}},
        {"top-p 0.9", {.temperature = 0.8F, .top_p = 0.9F}},
        {"top-k 50", {.temperature = 0.8F, .top_k = 50, .top_p = 1}},
    };
    uint32_t logits = MAX_BATCH * bench->gpu->widths.vocabulary;
    struct stream floats = *bench->stream;
    floats.dtype = DTYPE_FLOAT32;
    random_launch(&floats, bench->gpu->activations.logits, logits, 2);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct plan_sample sample = cases[i].sample;
        sample.given_token = PLAN_TOKEN_DRAWN;
        plan_stage(bench, MAX_BATCH, 1, 0, sample);
        report(bench, cases[i].name, sampler_start, (struct cost){.bytes = 4.0 * logits});
    }
}

/* ---- Setting up ----------------------------------------------------------------------------- */

static void bench_open(struct bench *bench, const char *folder, struct arena *arena)
{
    const struct device_ops *ops = troupe_cuda_module.ops;
    struct model_config model;
    check(cuInit(0) == CUDA_SUCCESS || error_set(&error, TROUPE_NOT_FOUND, "there is no GPU"));
    check(config_read(&model, folder, true, arena, &error));
    model.shape.layers = COPIES + 1; /* the last does less, and is not timed */
    struct device_config config = {
        .shape = model.shape,
        .limits = {BLOCK_SIZE, 32768, MAX_BATCH, MAX_ROWS, MAX_BATCH, 0},
        .drawable_tokens = model.shape.vocabulary,
        .dtype = model.dtype == DTYPE_FLOAT16 ? DTYPE_FLOAT16 : DTYPE_BFLOAT16,
        .kernels = "auto",
        .allocator = &allocator_system,
    };
    check(ops->ceilings_measure(&config, &bench->ceilings, &error));
    struct device *device = ops->open(&config, &error);
    check(device && ops->kv_allocate(device, BLOCKS, 0, &error));
    printf("%s on %s: %.2f TB/s and %.0f TFLOP/s at most\n", folder, device->info.name,
           bench->ceilings.read_bytes_per_s / 1e12, bench->ceilings.flops_per_s / 1e12);

    struct gpu *gpu = bench->gpu = gpu_of(device);
    bench->stream = &gpu->context.stream;
    bench->shape = &gpu->config.shape;
    context_enter(&gpu->context);
    bench->scratch = context_allocate(&gpu->context, PLACE_GPU, SCRATCH_BYTES, "the weights",
                                      "Use a larger GPU", &error);
    check(bench->scratch);
    random_launch(bench->stream, bench->scratch, SCRATCH_BYTES / 2, 2);
    for (uint32_t layer = 0; layer < COPIES; layer++)
        random_launch(bench->stream, gpu->pool.blocks + layer * gpu->pool.layer_bytes,
                      gpu->pool.layer_bytes / 2, 2);

    struct plan *plan = &bench->plan;
    plan->spans = arena_new(arena, MAX_BATCH, sizeof *plan->spans);
    plan->samples = arena_new(arena, MAX_BATCH, sizeof *plan->samples);
    plan->tokens = arena_new(arena, MAX_ROWS, sizeof *plan->tokens);
    plan->blocks = arena_new(arena, BLOCKS, sizeof *plan->blocks);
    check(!arena->failed || error_no_memory(&error));
    for (uint32_t i = 0; i < BLOCKS; i++) {
        uint32_t other = draw_bits(0, i) % (i + 1);
        plan->blocks[i] = plan->blocks[other];
        plan->blocks[other] = i;
    }
}

int main(int argc, char **argv)
{
    /* RoPE overwrites the cache, so attention goes before it. */
    static const struct {
        const char *name;
        void (*time)(struct bench *bench);
    } groups[] = {
        {"attention", attention_time},
        {"sampler", sampler_time},
        {"products", products_time},
        {"rows", rows_time},
    };
    if (argc < 2) {
        fprintf(stderr, "usage: cuda_kernels SHAPE_FOLDER [products|rows|attention|sampler ...]\n");
        return 2;
    }
    struct arena arena = {.allocator = &allocator_system};
    struct bench bench = {0};
    bench_open(&bench, argv[1], &arena);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        bool is_wanted = argc == 2;
        for (int word = 2; word < argc; word++)
            is_wanted |= strcmp(argv[word], groups[i].name) == 0;
        if (is_wanted)
            groups[i].time(&bench);
    }
    context_leave(&bench.gpu->context);
    bench.gpu->device.ops->close(&bench.gpu->device);
    arena_free(&arena);
    return 0;
}
