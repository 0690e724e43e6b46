/* The kernels that move data, and those that combine what the ranks have moved. */
#include "bench/cuda/kernels/bench.h"

#include "kernels/cuda/collective/combine.h"
#include "kernels/cuda/host/sizes.h"

enum {
    CHUNK_BYTES = 64 << 20, /* as weights are uploaded */
    READ_BYTES = 1 << 30,
    RANKS = 4,
};

static char *chunk_of(const struct bench *bench, uint32_t index)
{
    return bench->scratch + (size_t)index * CHUNK_BYTES;
}

static void read_start(struct bench *bench, uint32_t iteration)
{
    (void)iteration;
    read_launch(bench->stream, bench->scratch, READ_BYTES);
}

static void conversion_start(struct bench *bench, uint32_t iteration)
{
    struct conversion conversion = {
        .source = chunk_of(bench, 2 * iteration),
        .target = chunk_of(bench, 2 * iteration + 1),
        .source_dtype = bench->stream->dtype,
        .target_dtype = bench->stream->dtype,
        .count = CHUNK_BYTES / 2,
        .columns = bench->widths.hidden,
        .width = bench->widths.hidden,
    };
    conversion_launch(bench->stream, conversion);
}

static void swap_start(struct bench *bench, uint32_t iteration, bool to_swap)
{
    struct plan_copy copies[SWAP_BLOCKS];
    for (uint32_t i = 0; i < SWAP_BLOCKS; i++)
        copies[i] = (struct plan_copy){bench->plan.blocks[iteration * SWAP_BLOCKS + i], i, to_swap};
    swap_launch(bench->stream, bench->gpu->kv_pool, copies, SWAP_BLOCKS);
}

static void swap_out_start(struct bench *bench, uint32_t iteration)
{
    swap_start(bench, iteration, true);
}

static void swap_in_start(struct bench *bench, uint32_t iteration)
{
    swap_start(bench, iteration, false);
}

static void reduce_start(struct bench *bench, uint32_t iteration)
{
    size_t count = (size_t)bench->plan.token_count * bench->widths.hidden;
    struct reduction sum = {(float *)chunk_of(bench, iteration), bench->activations.residual, count,
                            RANKS, 1};
    reduce_launch(bench->stream, sum, true);
}

static void concat_start(struct bench *bench, uint32_t iteration)
{
    uint32_t vocabulary = bench->shape.vocabulary;
    struct logit_concat concat = {(float *)chunk_of(bench, iteration), bench->activations.logits,
                                  MAX_BATCH * logit_part_width(vocabulary, RANKS), RANKS,
                                  vocabulary};
    logit_concat_launch(bench->stream, concat, MAX_BATCH);
}

static void parts_time(struct bench *bench)
{
    rows_upload(bench, 1, MAX_ROWS, 0);
    report(bench, "reduce 4 ranks' parts", reduce_start,
           (struct cost){.bytes = 4.0 * (RANKS + 2) * MAX_ROWS * bench->widths.hidden});
    rows_upload(bench, MAX_BATCH, 1, 0);
    report(bench, "concat 4 ranks' logits", concat_start,
           (struct cost){.bytes = 4.0 * 2 * MAX_BATCH * bench->shape.vocabulary});
}

void transfers_time(struct bench *bench)
{
    const struct kv_pool *pool = &bench->gpu->kv_pool;
    struct cost swap = {.bus_bytes =
                            (double)SWAP_BLOCKS * (double)pool->block_bytes * pool->layout.planes};
    rows_upload(bench, 1, SWAP_BLOCKS * BLOCK_SIZE, 0);
    report(bench, "swap out", swap_out_start, swap);
    report(bench, "swap in", swap_in_start, swap);
    report(bench, "conversion of 64 MiB", conversion_start,
           (struct cost){.bytes = 2.0 * CHUNK_BYTES});
    report(bench, "read of 1 GiB", read_start, (struct cost){.bytes = READ_BYTES});
    parts_time(bench);
}
