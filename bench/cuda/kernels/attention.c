/* Attention: in narrow tiles with the merge that may follow them, in wide tiles, and portable. */
#include "bench/cuda/kernels/bench.h"

#include <stdlib.h>

enum {
    PORTABLE_MOST_PAIRS = 4 << 20, /* query-key pairs; more would take seconds */
};

static struct attention attention_of(const struct bench *bench, uint32_t iteration)
{
    struct attention attention =
        forward_attention(bench->gpu, instruction_find(bench, OP_ATTEND, iteration)->op);
    attention.queries = bench->scratch;
    return attention;
}

static void attention_start(struct bench *bench, uint32_t iteration)
{
    forward_attend(bench->gpu, attention_of(bench, iteration));
}

static void portable_start(struct bench *bench, uint32_t iteration)
{
    struct tile_scheduler *scheduler = &bench->gpu->step_builder.attention;
    uint32_t wave_tiles = scheduler->wave_tiles;
    scheduler->wave_tiles = 0;
    attention_start(bench, iteration);
    scheduler->wave_tiles = wave_tiles;
}

static void merge_start(struct bench *bench, uint32_t iteration)
{
    attention_merge_launch(bench->stream, attention_of(bench, iteration));
}

static uint16_t *attention_fetch(struct bench *bench, size_t count)
{
    void *attended = attention_of(bench, 0).output;
    uint16_t *output = malloc(2 * count);
    bench_check(bench, output || error_no_memory(&bench->error));
    cudaMemsetAsync(attended, 0xFF, 2 * count, bench->stream->handle);
    attention_start(bench, 0);
    cudaMemcpyAsync(output, attended, 2 * count, cudaMemcpyDeviceToHost, bench->stream->handle);
    bench_finish(bench);
    return output;
}

/* First checks that wide tiles give the bits of narrow ones. On entry, the uploaded plan has narrow
 * tiles. */
static void wide_tiles_time(struct bench *bench, struct cost cost)
{
    struct plan_span span = bench->plan.spans[0];
    size_t count = (size_t)bench->plan.token_count * bench->widths.query;
    uint16_t *expected = attention_fetch(bench, count);
    bench->gpu->step_builder.attention.uses_wide_tiles = true;
    rows_upload(bench, bench->plan.span_count, span.token_count, span.position);
    uint16_t *got = attention_fetch(bench, count);
    size_t differing = 0;
    for (size_t i = 0; i < count; i++)
        differing += got[i] != expected[i];
    free(expected);
    free(got);
    bench_check(bench, !differing ||
                           error_set(&bench->error, TROUPE_DEVICE,
                                     "%zu of %zu outputs of wide tiles differ", differing, count));
    report(bench, "  in wide tiles", attention_start, cost);
}

static void case_time(struct bench *bench, uint32_t spans, uint32_t tokens, uint32_t position)
{
    const struct model_shape *shape = &bench->shape;
    double pairs = (double)spans * tokens * (position + tokens / 2.0);
    struct cost cost = {
        .bytes = 2.0 * 2 * spans * (position + tokens) * shape->kv_heads * shape->head_size,
        .flops = 4 * pairs * shape->heads * shape->head_size,
    };
    bench->gpu->step_builder.attention.uses_wide_tiles = false;
    rows_upload(bench, spans, tokens, position);
    report(bench, "attention", attention_start, cost);
    if (bench->gpu->step.size.merges) {
        double partials = bench->gpu->step.size.tiles;
        report(bench, "  its merge alone", merge_start,
               (struct cost){.bytes = 4 * partials * shape->heads * shape->head_size});
    }
    if (pairs <= PORTABLE_MOST_PAIRS)
        report(bench, "  portable", portable_start,
               (struct cost){.bytes = cost.bytes, .plain_flops = cost.flops});
    if (tokens > 1 && attention_wide_exists())
        wide_tiles_time(bench, cost);
}

void attention_time(struct bench *bench)
{
    static const uint32_t cases[][3] = {
        {1, 1, 639}, {1, 1, 31999}, {64, 1, 2047}, {MAX_BATCH, 1, 639},
        {8, 512, 0}, {1, 2048, 0},  {1, 8192, 0},  {1, 1001, 20003},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        case_time(bench, cases[i][0], cases[i][1], cases[i][2]);
}
