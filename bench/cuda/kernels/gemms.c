/* Times the GEMMs: as the engine chooses them, on Troupe's own kernels, and on the portable one.
 * Then it times the kernels that test cuBLASLt. */
#include "bench/cuda/kernels/bench.h"

#include <stdio.h>

#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/gemm/probe.h"

static struct gemm gemm_of(const struct bench *bench, uint32_t iteration)
{
    struct gemm gemm = bench->gemm;
    uint64_t bytes = UINT64_C(2) * gemm.shape.outputs * gemm.shape.inputs;
    gemm.matrix = bench->scratch + iteration % (SCRATCH_BYTES / bytes) * bytes;
    return gemm;
}

static struct packed_gemm packed_gemm_of(const struct bench *bench, uint32_t iteration)
{
    struct gemm gemm = gemm_of(bench, iteration);
    struct packed matrix = {FORMAT_DTYPE, gemm.shape.outputs, gemm.shape.inputs,
                            .is_gated = gemm.shape.outputs == 2 * bench->widths.mlp};
    return (struct packed_gemm){matrix, .gemm = gemm};
}

static void chosen_start(struct bench *bench, uint32_t iteration)
{
    struct packed_gemm gemm = packed_gemm_of(bench, iteration);
    const struct gemm_dispatch *dispatch = &bench->gpu->gemm_dispatch;
    if (gemm_dispatch_is_narrow(dispatch, gemm.gemm.rows))
        gemm_narrow_packed_launch(bench->stream, gemm);
    else if (gemm_dispatch_is_hopper(dispatch, gemm.gemm))
        gemm_hopper_launch(bench->stream, gemm);
    else
        gemm_dispatch_launch(dispatch, gemm.gemm);
}

/* For gates and ups, this includes the activation. */
static void wgmma_start(struct bench *bench, uint32_t iteration)
{
    gemm_hopper_launch(bench->stream, packed_gemm_of(bench, iteration));
}

static void plain_wgmma_start(struct bench *bench, uint32_t iteration)
{
    struct packed_gemm gemm = packed_gemm_of(bench, iteration);
    gemm.matrix.is_gated = false;
    gemm_hopper_launch(bench->stream, gemm);
}

static void mma_start(struct bench *bench, uint32_t iteration)
{
    gemm_launch(bench->stream, gemm_of(bench, iteration));
}

static void portable_start(struct bench *bench, uint32_t iteration)
{
    gemm_portable_launch(bench->stream, (struct packed_gemm){.gemm = gemm_of(bench, iteration)});
}

static void shape_time(struct bench *bench, const char *name)
{
    uint32_t rows = bench->gemm.rows;
    double weights = (double)bench->gemm.shape.outputs * bench->gemm.shape.inputs;
    struct cost cost = {.bytes = 2 * weights, .flops = 2 * weights * rows};
    report(bench, name, chosen_start, cost);
    if (rows > GEMM_NARROW_ROWS && bench->stream->is_hopper)
        report(bench, "  ours, on wgmma", wgmma_start, cost);
    if (rows > MAX_BATCH && bench->stream->is_hopper &&
        !gemm_dispatch_is_hopper(&bench->gpu->gemm_dispatch, bench->gemm))
        printf("  in turns, ours has %.1f%% of cuBLASLt's speed\n",
               100 * speed_ratio(bench, plain_wgmma_start, chosen_start));
    if (rows > GEMM_NARROW_ROWS)
        report(bench, "  ours, on mma", mma_start, cost);
    if (rows == 1 || rows == MAX_BATCH)
        report(bench, "  portable", portable_start,
               (struct cost){.bytes = cost.bytes, .plain_flops = cost.flops});
}

static void pattern_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    probe_fill_output(bench->stream, bench->gemm);
}

static void compare_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    probe_compare(bench->stream, bench->gemm, bench->gemm.output,
                  (uint32_t *)bench->gpu->sampler.last_tokens);
}

static void probe_time(struct bench *bench)
{
    const struct widths *w = &bench->widths;
    struct gemm_shape shape = {2 * w->mlp, w->hidden, GEMM_STORE_DTYPE};
    bench->gemm = (struct gemm){shape, NULL, NULL, bench->activations.projected, MAX_ROWS};
    struct cost cost = {.bytes = 2.0 * MAX_ROWS * shape.outputs};
    rows_upload(bench, 1, MAX_ROWS, 0);
    report(bench, "probe's pattern", pattern_start, cost);
    report(bench, "probe's comparison", compare_start, cost);
}

void gemms_time(struct bench *bench)
{
    static const uint32_t row_counts[] = {1, GEMM_NARROW_ROWS, 64, MAX_BATCH, 2048};
    const struct widths *w = &bench->widths;
    const struct activations *a = &bench->activations;
    const struct {
        const char *name;
        struct gemm_shape shape;
        void *output;
    } gemms[] = {
        {"QKV GEMM", {w->qkv, w->hidden, GEMM_STORE_DTYPE}, a->projected},
        {"output GEMM", {w->hidden, w->query, GEMM_ADD_TO_FLOAT}, a->residual},
        {"gate and up", {2 * w->mlp, w->hidden, GEMM_STORE_DTYPE}, a->projected},
        {"down GEMM", {w->hidden, w->mlp, GEMM_ADD_TO_FLOAT}, a->residual},
        {"head", {w->vocabulary, w->hidden, GEMM_STORE_FLOAT}, a->logits},
    };
    for (size_t r = 0; r < COUNT_OF(row_counts); r++) {
        uint32_t rows = row_counts[r];
        rows_upload(bench, 1, rows, 0);
        for (size_t i = 0; i < COUNT_OF(gemms) - (rows > MAX_BATCH); i++) {
            bench->gemm =
                (struct gemm){gemms[i].shape, NULL, bench->scratch, gemms[i].output, rows};
            shape_time(bench, gemms[i].name);
        }
    }
    probe_time(bench);
}
