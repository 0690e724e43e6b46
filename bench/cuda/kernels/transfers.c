/* The kernels that only move data. */
#include "bench/cuda/kernels/bench.h"

enum {
    PIECE_BYTES = 64 << 20, /* as weights are uploaded */
    READ_BYTES = 1 << 30,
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
        .columns = bench->gpu->widths.hidden,
        .width = bench->gpu->widths.hidden,
    };
    conversion_launch(bench->stream, conversion);
}

static void swap_start(struct bench *bench, uint32_t turn, bool to_swap)
{
    struct plan_copy copies[SWAP_BLOCKS];
    for (uint32_t i = 0; i < SWAP_BLOCKS; i++)
        copies[i] = (struct plan_copy){bench->plan.blocks[turn * SWAP_BLOCKS + i], i, to_swap};
    swap_launch(bench->stream, bench->gpu->pool, copies, SWAP_BLOCKS);
}

static void swap_out_start(struct bench *bench, uint32_t turn)
{
    swap_start(bench, turn, true);
}

static void swap_in_start(struct bench *bench, uint32_t turn)
{
    swap_start(bench, turn, false);
}

void transfers_time(struct bench *bench)
{
    const struct pool *pool = &bench->gpu->pool;
    struct cost swap = {.bus_bytes =
                            (double)SWAP_BLOCKS * (double)pool->block_bytes * pool->layers};
    rows_stage(bench, 1, SWAP_BLOCKS * BLOCK_SIZE, 0);
    report(bench, "swap out", swap_out_start, swap);
    report(bench, "swap in", swap_in_start, swap);
    report(bench, "conversion of 64 MiB", conversion_start,
           (struct cost){.bytes = 2.0 * PIECE_BYTES});
    report(bench, "read of 1 GiB", read_start, (struct cost){.bytes = READ_BYTES});
}
