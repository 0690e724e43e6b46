/* Attention: in narrow tiles with the merge that may follow them, in wide tiles, and portable. */
#include "bench/cuda/kernels/bench.h"

#include <stdlib.h>

enum {
    PORTABLE_MOST_PAIRS = 4 << 20, /* query-key pairs; more would take seconds */
};

static const struct kv_layer *layer_of(const struct bench *bench)
{
    return bench->gpu->compiled.program.kv_layers;
}

static struct attention attention_of(const struct bench *bench, uint32_t iteration)
{
    const struct op *op = instruction_find(bench, OP_ATTEND, iteration)->op;
    struct attention attention = forward_attention(bench->gpu, op);
    attention.queries = bench->scratch;
    attention.sinks = op->weights[0] == NO_WEIGHT ? NULL : (const float *)bench->scratch;
    return attention;
}

static void attention_start(struct bench *bench, uint32_t iteration)
{
    forward_attend(bench->gpu, attention_of(bench, iteration));
}

static void rope_and_attention_start(struct bench *bench, uint32_t iteration)
{
    const struct instruction *instruction = instruction_find(bench, OP_ROPE_STORE, iteration);
    struct rope rope = forward_rope(bench->gpu, instruction);
    rope.qkv = bench->scratch;
    rope.rope_table = (const float2 *)bench->scratch;
    if (instruction->epilogue->weights[0] != NO_WEIGHT)
        rope.query_norm = rope.key_norm = (const float *)bench->scratch;
    rope_launch(bench->stream, rope);
    attention_start(bench, iteration);
}

static void portable_start(struct bench *bench, uint32_t iteration)
{
    attention_portable_launch(bench->stream, attention_of(bench, iteration));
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
static void wide_tiles_time(struct bench *bench, uint32_t wide_queries, struct cost cost)
{
    struct plan_span span = bench->plan.spans[0];
    size_t count = (size_t)bench->plan.token_count * attention_of(bench, 0).width;
    uint16_t *expected = attention_fetch(bench, count);
    bench->gpu->step_builder.kinds->wide_queries = wide_queries;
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

/* The query-key pairs of one span. */
static double pairs_count(uint32_t tokens, uint32_t position, uint32_t window)
{
    double pairs = 0;
    for (uint32_t at = position; at < position + tokens; at++)
        pairs += at + 1 - window_start(at, window);
    return pairs;
}

static void case_time(struct bench *bench, const uint32_t spans_tokens_position[3],
                      bool times_portable)
{
    uint32_t spans = spans_tokens_position[0];
    uint32_t tokens = spans_tokens_position[1];
    uint32_t position = spans_tokens_position[2];
    struct heads heads = layer_of(bench)->heads;
    uint32_t window = layer_of(bench)->window;
    double pairs = spans * pairs_count(tokens, position, window);
    uint32_t keys = position + tokens - window_start(position, window);
    struct cost cost = {
        .bytes = 2.0 * 2 * spans * keys * heads.kv * heads.size,
        .flops = 4 * pairs * heads.query * heads.size,
    };
    struct tile_scheduler *scheduler = bench->gpu->step_builder.kinds;
    uint32_t wide_queries = scheduler->wide_queries;
    scheduler->wide_queries = 0;
    rows_upload(bench, spans, tokens, position);
    report(bench, "attention", attention_start, cost);
    const struct step_attention *work = bench->gpu->step.attention;
    if (work->merge_count)
        report(bench, "  its merge alone", merge_start,
               (struct cost){.bytes = 4.0 * work->tile_count * heads.query * heads.size});
    if (spans * tokens == 1)
        report(bench, "  with RoPE before it", rope_and_attention_start, cost);
    if (times_portable && pairs <= PORTABLE_MOST_PAIRS)
        report(bench, "  portable", portable_start,
               (struct cost){.bytes = cost.bytes, .plain_flops = cost.flops});
    if (tokens > 1 && wide_queries)
        wide_tiles_time(bench, wide_queries, cost);
    scheduler->wide_queries = wide_queries;
}

void attention_time(struct bench *bench)
{
    static const uint32_t cases[][3] = {
        {1, 1, 639}, {1, 1, 31999}, {64, 1, 2047}, {MAX_BATCH, 1, 639},
        {8, 512, 0}, {1, 2048, 0},  {1, 8192, 0},  {1, 1001, 20003},
    };
    static const uint32_t other_cases[][3] = {
        {1, 1, 639}, {1, 1, 31999}, {64, 1, 2047}, {MAX_BATCH, 1, 639}, {1, 2048, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        case_time(bench, cases[i], true);
    for (size_t layers = 0; layers < other_layers_count(); layers++) {
        struct arena arena = {.allocator = bench->gpu->config.allocator};
        struct bench other = *bench;
        other_layers_open(&other, layers, &arena);
        for (size_t i = 0; i < COUNT_OF(other_cases); i++)
            case_time(&other, other_cases[i], false);
        bench_close(&other);
        arena_free(&arena);
    }
}
