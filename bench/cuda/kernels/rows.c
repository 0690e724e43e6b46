/* The kernels that treat each row alone. Most run at the most rows, which outgrow the cache. */
#include "bench/cuda/kernels/bench.h"

static void embedding_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    const struct gpu *gpu = bench->gpu;
    struct embedding embedding = {.rows = gpu->step.rows,
                                  .table = bench->scratch,
                                  .output = bench->activations.residual,
                                  .width = bench->widths.hidden,
                                  .tokens = {0, bench->shape.vocabulary},
                                  .scale = 1};
    embedding_launch(bench->stream, embedding, bench->plan.token_count);
}

static void rope_table_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    forward_rope_table(bench->gpu, instruction_find(bench, OP_ROPE_TABLE, 0)->op);
}

static void norm_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    const struct activations *a = &bench->activations;
    struct rms_norm norm = {.input = a->residual,
                            .weight = a->logits,
                            .output = a->normed,
                            .size = bench->shape.hidden,
                            .width = bench->widths.hidden,
                            .epsilon = 1,
                            .scale = 1};
    norm_launch(bench->stream, norm, bench->plan.token_count);
}

static void rope_start(struct bench *bench, uint32_t iteration)
{
    rope_launch(bench->stream,
                forward_rope(bench->gpu, instruction_find(bench, OP_ROPE_STORE, iteration)));
}

static void activation_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    const struct activations *a = &bench->activations;
    struct gating activation = {
        .gate_up = a->projected, .output = a->gated, .width = bench->widths.mlp};
    activation_launch(bench->stream, activation, bench->plan.token_count);
}

static void bias_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    const struct activations *a = &bench->activations;
    bias_launch(bench->stream, a->residual, a->logits, bench->widths.hidden,
                bench->plan.token_count);
}

static void soft_cap_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    soft_cap_launch(bench->stream, bench->activations.logits, 30, bench->widths.vocabulary,
                    bench->plan.sample_count);
}

static void gather_start(struct bench *bench, uint32_t iteration)
{
    const struct gpu *gpu = bench->gpu;
    uint32_t row_bytes = bench->widths.hidden * sizeof(float);
    struct gather gather = {gpu->step.samples,
                            bench->scratch + (size_t)iteration * MAX_BATCH * row_bytes,
                            bench->activations.residual, row_bytes};
    gather_launch(bench->stream, gather, bench->plan.sample_count);
}

void rows_time(struct bench *bench)
{
    const struct widths *w = &bench->widths;
    const struct {
        const char *name;
        launch_fn *launch;
        uint32_t row_bytes; /* read and written */
    } kernels[] = {
        {"embedding", embedding_start, w->hidden * (2 + 4)},
        {"RoPE table", rope_table_start, bench->shape.head_size * 4},
        {"norm", norm_start, w->hidden * (4 + 2)},
        {"RoPE", rope_start, w->qkv * (2 + 2)},
        {"activation", activation_start, w->mlp * 3 * 2},
        {"bias", bias_start, w->hidden * (4 + 4)},
    };
    rows_upload(bench, 1, MAX_ROWS, 0);
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        report(bench, kernels[i].name, kernels[i].launch,
               (struct cost){.bytes = (double)MAX_ROWS * kernels[i].row_bytes});
    rows_upload(bench, MAX_BATCH, 1, 0);
    report(bench, "gather", gather_start, (struct cost){.bytes = MAX_BATCH * w->hidden * 8.0});
    report(bench, "soft cap", soft_cap_start,
           (struct cost){.bytes = MAX_BATCH * 8.0 * w->vocabulary});
}
