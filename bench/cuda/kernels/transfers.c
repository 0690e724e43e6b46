/* The kernels that move data, and those that combine what the ranks have moved. */
#include "bench/cuda/kernels/bench.h"

#include "kernels/cuda/host/sizes.h"

enum {
    PIECE_BYTES = 64 << 20, /* as weights are uploaded */
    READ_BYTES = 1 << 30,
    RANKS = 4,
};

static char *piece_of(const struct bench *bench, uint32_t index)
{
    return bench->scratch + (size_t)index * PIECE_BYTES;
}

static void read_start(struct bench *bench, uint32_t turn)
{
    (void)turn;
    read_launch(bench->stream, bench->scratch, READ_BYTES);
}

static void conversion_start(struct bench *bench, uint32_t turn)
{
    struct conversion conversion = {
        .source = piece_of(bench, 2 * turn),
        .target = piece_of(bench, 2 * turn + 1),
        .source_dtype = bench->stream->dtype,
        .target_dtype = bench->stream->dtype,
        .count = PIECE_BYTES / 2,
        .columns = bench->widths.hidden,
        .width = bench->widths.hidden,
    };
    conversion_launch(bench->stream, conversion);
}

static void swap_start(struct bench *bench, uint32_t turn, bool to_swap)
{
    struct plan_copy copies[SWAP_BLOCKS];
    for (uint32_t i = 0; i < SWAP_BLOCKS; i++)
        copies[i] = (struct plan_copy){bench->plan.blocks[turn * SWAP_BLOCKS + i], i, to_swap};
    swap_launch(bench->stream, bench->gpu->kv_pool, copies, SWAP_BLOCKS);
}

static void swap_out_start(struct bench *bench, uint32_t turn)
{
    swap_start(bench, turn, true);
}

static void swap_in_start(struct bench *bench, uint32_t turn)
{
    swap_start(bench, turn, false);
}

static void sum_start(struct bench *bench, uint32_t turn)
{
    size_t count = (size_t)bench->plan.token_count * bench->widths.hidden;
    struct part_sum sum = {(float *)piece_of(bench, turn), bench->activations.residual, count,
                           RANKS, 1};
    part_sum_launch(bench->stream, sum, true);
}

static void join_start(struct bench *bench, uint32_t turn)
{
    uint32_t vocabulary = bench->shape.vocabulary;
    struct logit_join join = {(float *)piece_of(bench, turn), bench->activations.logits,
                              MAX_BATCH * logit_part_width(vocabulary, RANKS), RANKS, vocabulary};
    logit_join_launch(bench->stream, join, MAX_BATCH);
}

static void parts_time(struct bench *bench)
{
    rows_stage(bench, 1, MAX_ROWS, 0);
    report(bench, "sum of 4 ranks' parts", sum_start,
           (struct cost){.bytes = 4.0 * (RANKS + 2) * MAX_ROWS * bench->widths.hidden});
    rows_stage(bench, MAX_BATCH, 1, 0);
    report(bench, "join of 4 ranks' logits", join_start,
           (struct cost){.bytes = 4.0 * 2 * MAX_BATCH * bench->shape.vocabulary});
}

void transfers_time(struct bench *bench)
{
    const struct kv_pool *kv_pool = &bench->gpu->kv_pool;
    struct cost swap = {.bus_bytes =
                            (double)SWAP_BLOCKS * (double)kv_pool->block_bytes * kv_pool->layers};
    rows_stage(bench, 1, SWAP_BLOCKS * BLOCK_SIZE, 0);
    report(bench, "swap out", swap_out_start, swap);
    report(bench, "swap in", swap_in_start, swap);
    report(bench, "conversion of 64 MiB", conversion_start,
           (struct cost){.bytes = 2.0 * PIECE_BYTES});
    report(bench, "read of 1 GiB", read_start, (struct cost){.bytes = READ_BYTES});
    parts_time(bench);
}
