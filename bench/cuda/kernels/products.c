/* The matrix products: as the engine chooses them, on Troupe's own kernel, and on the portable one.
 * Then the kernels that test cuBLASLt. */
#include "bench/cuda/kernels/bench.h"

static struct product product_in_turn(const struct bench *bench, uint32_t turn)
{
    struct product product = bench->product;
    uint64_t bytes = UINT64_C(2) * product.shape.outputs * product.shape.inputs;
    product.matrix = bench->scratch + turn % (SCRATCH_BYTES / bytes) * bytes;
    return product;
}

static void chosen_start(struct bench *bench, uint32_t turn)
{
    struct product product = product_in_turn(bench, turn);
    const struct gpu *gpu = bench->gpu;
    if (product.shape.outputs == 2 * gpu->widths.mlp &&
        multiplier_is_narrow(&gpu->multiplier, product.rows))
        product_gated_launch(bench->stream, product, NULL);
    else
        multiplier_launch(&gpu->multiplier, product);
}

static void own_start(struct bench *bench, uint32_t turn)
{
    product_launch(bench->stream, product_in_turn(bench, turn));
}

static void portable_start(struct bench *bench, uint32_t turn)
{
    product_portable_launch(bench->stream,
                            (struct packed_product){.product = product_in_turn(bench, turn)});
}

static void shape_time(struct bench *bench, const char *name)
{
    uint32_t rows = bench->product.rows;
    double weights = (double)bench->product.shape.outputs * bench->product.shape.inputs;
    struct cost cost = {.bytes = 2 * weights, .flops = 2 * weights * rows};
    report(bench, name, chosen_start, cost);
    if (rows > PRODUCT_NARROW_ROWS)
        report(bench, "  on our own kernel", own_start, cost);
    if (rows == 1 || rows == MAX_BATCH)
        report(bench, "  portable", portable_start,
               (struct cost){.bytes = cost.bytes, .plain_flops = cost.flops});
}

static void pattern_start(struct bench *bench, uint32_t turn)
{
    (void)turn;
    probe_fill_output(bench->stream, bench->product);
}

static void compare_start(struct bench *bench, uint32_t turn)
{
    (void)turn;
    probe_compare(bench->stream, bench->product, bench->product.output,
                  (uint32_t *)bench->gpu->sampler.last_tokens);
}

static void probe_time(struct bench *bench)
{
    const struct widths *w = &bench->gpu->widths;
    struct product_shape shape = {2 * w->mlp, w->hidden, PRODUCT_STORE_DTYPE};
    bench->product =
        (struct product){shape, NULL, NULL, bench->gpu->activations.projected, MAX_ROWS};
    struct cost cost = {.bytes = 2.0 * MAX_ROWS * shape.outputs};
    rows_stage(bench, 1, MAX_ROWS, 0);
    report(bench, "probe's pattern", pattern_start, cost);
    report(bench, "probe's comparison", compare_start, cost);
}

void products_time(struct bench *bench)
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
            bench->product =
                (struct product){products[i].shape, NULL, bench->scratch, products[i].output, rows};
            shape_time(bench, products[i].name);
        }
    }
    probe_time(bench);
}
