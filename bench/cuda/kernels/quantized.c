/* Times the GEMMs with quantized matrices, each with whatever prepares its inputs. Then it times
 * the kernels that pack such matrices. */
#include "bench/cuda/kernels/bench.h"

#include "kernels/cuda/gemm/inputs.h"
#include "kernels/cuda/weights/pack.h"
#include "kernels/cuda/weights/weight.h"

enum {
    GROUP_COLUMNS = 128,
};

static struct tensor matrix_random(const struct bench *bench, enum format format, uint32_t rows,
                                   uint32_t columns)
{
    struct tensor tensor = {
        .dtype = bench->stream->dtype, .rows = rows, .columns = columns, .spread = 0.02F};
    if (format == FORMAT_4_BIT)
        tensor.quantized = (struct quantized){PACKING_AWQ, rows,          columns,
                                              1,           GROUP_COLUMNS, .spread = tensor.spread};
    return tensor;
}

static void linear_start(struct bench *bench, uint32_t iteration)
{
    struct linear linear = bench->linear;
    linear.weight = &bench->weights[iteration % WEIGHT_COPIES];
    linear.input = bench->scratch;
    linear.gate_up = bench->activations.projected;
    linear_launch(bench->gpu, linear);
}

static void weight_time(struct bench *bench, const char *name, const struct weight_source *source)
{
    static const uint32_t row_counts[] = {1, 8, 16, 32, 64, 128, MAX_BATCH, 2048};
    for (uint32_t i = 0; i < WEIGHT_COPIES; i++) {
        bench->weights[i].output = bench->linear.norm.weight ? GEMM_STORE_DTYPE : GEMM_ADD_TO_FLOAT;
        bench_check(bench, weight_upload(bench->gpu, &bench->weights[i], source, &bench->error));
    }
    const struct packed *m = &bench->weights[0].matrix;
    double count = (double)m->outputs * m->inputs;
    double bytes = m->format == FORMAT_FP8 ? count : count * (0.5 + 4.0 / GROUP_COLUMNS);
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        double flops = 2 * count * row_counts[i];
        bench->linear.rows = row_counts[i];
        rows_upload(bench, 1, row_counts[i], 0);
        report(bench, name, linear_start,
               m->format == FORMAT_FP8 ? (struct cost){bytes, .fp8_flops = flops}
                                       : (struct cost){bytes, .flops = flops});
    }
    for (uint32_t i = 0; i < WEIGHT_COPIES; i++)
        context_free(&bench->gpu->context, bench->weights[i].matrix.codes);
}

static void format_time(struct bench *bench, enum format format, const char *const names[4])
{
    const struct widths *w = &bench->widths;
    const struct activations *a = &bench->activations;
    const float *floats = (float *)bench->scratch; /* pairs of random numbers are random too */
    struct rms_norm norm = {floats,    floats, NULL, a->normed, bench->shape.hidden,
                            w->hidden, 1e-5F,  1};
    const struct {
        enum weight_kind kind;
        uint32_t rows;
        uint32_t columns;
        struct linear linear;
    } gemms[] = {
        {WEIGHT_MATRIX, w->qkv, w->hidden, {norm, .output = a->projected}},
        {WEIGHT_MATRIX, w->hidden, w->query, {.output = a->residual}},
        {WEIGHT_GATE_UP, w->mlp, w->hidden, {norm, .output = a->gated}},
        {WEIGHT_MATRIX, w->hidden, w->mlp, {.output = a->residual}},
    };
    for (size_t i = 0; i < COUNT_OF(gemms); i++) {
        struct tensor part = matrix_random(bench, format, gemms[i].rows, gemms[i].columns);
        struct weight_source source = {gemms[i].kind, gemms[i].kind == WEIGHT_GATE_UP ? 2 : 1,
                                       .rounds_to_fp8 = format == FORMAT_FP8,
                                       .parts = {part, part}};
        bench->linear = gemms[i].linear;
        weight_time(bench, names[i], &source);
    }
}

/* ---- Packing --------------------------------------------------------------------------------- */

/* A square matrix in GPTQ's form, from the scratch into the activations. */
static struct pack_job job_of(const struct bench *bench, enum format format)
{
    uint32_t side = bench->widths.hidden;
    uint8_t *source = (uint8_t *)bench->scratch;
    struct quantized stored = {PACKING_GPTQ,
                               side,
                               side,
                               1,
                               GROUP_COLUMNS,
                               source,
                               source,
                               source,
                               .scale_dtype = DTYPE_FLOAT16};
    const struct activations *a = &bench->activations;
    return (struct pack_job){
        .target = {format, side, side, CHUNK_SHIFT, .codes = a->projected, .scales = a->residual},
        .rows = {0, side},
        .columns = {0, side},
        .stored = stored,
        .submatrix = stored,
    };
}

static void pack_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    pack_launch(bench->stream, job_of(bench, FORMAT_4_BIT));
}

static void widen_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    widen_launch(bench->stream, job_of(bench, FORMAT_DTYPE));
}

static void round_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    struct packed m = job_of(bench, FORMAT_FP8).target;
    weights_round_launch(bench->stream, bench->scratch, bench->stream->dtype, m.scales, m.codes,
                         m.outputs, m.inputs);
}

/* The plan's blocks are a shuffled run of numbers. */
static void reorder_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    struct reordering reordering = {bench->scratch, bench->activations.projected,
                                    (const int32_t *)bench->gpu->step.blocks, BLOCKS,
                                    bench->plan.block_count};
    reorder_launch(bench->stream, reordering, MAX_BATCH);
}

void quantized_time(struct bench *bench)
{
    format_time(
        bench, FORMAT_FP8,
        (const char *[]){"FP8 norm, QKV", "FP8 output", "FP8 norm, gate and up", "FP8 down"});
    format_time(bench, FORMAT_4_BIT,
                (const char *[]){"4-bit norm, QKV", "4-bit output", "4-bit norm, gate and up",
                                 "4-bit down"});
    double count = (double)bench->widths.hidden * bench->widths.hidden;
    rows_upload(bench, MAX_BATCH, 1, BLOCKS / MAX_BATCH * BLOCK_SIZE - 1);
    report(bench, "reordering", reorder_start, (struct cost){.bytes = 4.0 * MAX_BATCH * BLOCKS});
    report(bench, "packing 4 bits", pack_start, (struct cost){.bytes = count});
    report(bench, "widening 4 bits", widen_start, (struct cost){.bytes = 2.5 * count});
    report(bench, "rounding to FP8", round_start, (struct cost){.bytes = 3 * count});
}
