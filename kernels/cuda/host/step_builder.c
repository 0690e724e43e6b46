/* Writes a plan's staged form. */
#include "kernels/cuda/host/step_builder.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    DECODING_MAX_TOKENS = 1 + PLAN_MAX_DRAFTS, /* of one span */
    MAX_PARTIALS = 2048,                       /* a million keys; rows beyond that are not split */
};

/* Byte offsets. The header is at 0. */
struct layout {
    size_t samples;
    size_t rows;
    size_t merges;
    size_t blocks;
    size_t tiles;
    size_t biases;
    size_t masks;
    size_t history;
    size_t end;
};

/* The tiles of one width. */
struct tiling {
    uint32_t queries;
    uint32_t count;
    struct step_tile *tiles;
};

/* Attention's work, as it is cut up. With no arrays it is only counted. */
struct work {
    const struct step_builder *step_builder;
    bool may_be_wide;
    struct tiling narrow;
    struct tiling wide;
    struct step_merge *merges;
    uint32_t merge_count;
    uint32_t partial_count;
};

static uint32_t segment_count(uint32_t keys)
{
    if (keys <= SEGMENT_LONG_START)
        return divide_up(keys, SEGMENT_SHORT_KEYS);
    return SEGMENT_SHORT_COUNT + divide_up(keys - SEGMENT_LONG_START, SEGMENT_LONG_KEYS);
}

static uint64_t tile_count(const struct step_builder *step_builder, uint64_t tokens)
{
    return divide_up(tokens * step_builder->group, TILE_QUERIES);
}

static struct layout layout_of(struct step_size size, const struct plan *plan, size_t tiles)
{
    struct layout at = {.samples = sizeof(struct step_header)};
    at.rows = at.samples + size.samples * sizeof(struct plan_sample);
    at.merges = at.rows + size.rows * sizeof(struct step_row);
    at.blocks = at.merges + size.merges * sizeof(struct step_merge);
    at.tiles = at.blocks + plan->block_count * sizeof *plan->blocks;
    at.biases = at.tiles + tiles * sizeof(struct step_tile);
    at.masks = at.biases + plan->bias_count * sizeof *plan->biases;
    at.history = at.masks + plan->mask_word_count * sizeof *plan->masks;
    at.end = at.history + plan->history_count * sizeof *plan->history;
    return at;
}

void step_builder_init(struct step_builder *step_builder, const struct device_config *config,
                       uint32_t wave_blocks)
{
    const struct device_limits *limits = &config->limits;
    struct heads heads = program_heads(config->program);
    uint64_t rows = (uint64_t)limits->max_batch * DECODING_MAX_TOKENS;
    uint64_t partials = rows * segment_count(limits->max_context);
    *step_builder = (struct step_builder){
        .limits = *limits,
        .group = heads.query / heads.kv,
        .wave_tiles = divide_up(wave_blocks, heads.kv),
        .max_partials = wave_blocks ? MIN(partials, MAX_PARTIALS) : 0,
        .cache_count = config->program->caches.count,
    };
}

/* A size that holds every plan of up to `rows` tokens. */
static struct step_size graph_size(const struct step_builder *step_builder, uint32_t rows)
{
    return (struct step_size){
        .rows = rows,
        .samples = MIN(rows, step_builder->limits.max_samples),
        .merges = MIN(rows, step_builder->wave_tiles),
        .tiles = MAX(rows, step_builder->wave_tiles),
    };
}

struct later_tables step_builder_later_tables(const struct step_builder *step_builder)
{
    const struct device_limits *limits = &step_builder->limits;
    struct plan largest = {
        .block_count = limits->max_batch * divide_up(limits->max_context, limits->block_size),
        .bias_count = limits->max_biases,
        .mask_word_count = limits->max_batch * limits->mask_words,
        .history_count = limits->max_context,
    };
    size_t tiles = tile_count(step_builder, limits->step_tokens) + limits->max_batch +
                   step_builder->max_partials * tile_count(step_builder, 1);
    return (struct later_tables){
        .offset = layout_of(graph_size(step_builder, limits->step_tokens), &largest, tiles).end,
        .stride = largest.block_count * sizeof *largest.blocks,
        .count = step_builder->cache_count - 1,
    };
}

size_t step_builder_max_bytes(const struct step_builder *step_builder)
{
    struct later_tables tables = step_builder_later_tables(step_builder);
    return tables.offset + tables.count * tables.stride;
}

/* Tiles for all of a span's queries over a range of keys. The last are the longest, so go first. */
static void work_add(const struct work *work, struct tiling *tiling, const struct plan_span *span,
                     uint32_t first_key, uint32_t end_key, int32_t partial)
{
    uint32_t group = work->step_builder->group;
    uint32_t queries = span->token_count * group;
    for (uint32_t left = divide_up(queries, tiling->queries); left > 0; left--, tiling->count++) {
        uint32_t first = (left - 1) * tiling->queries;
        uint32_t end = MIN(first + tiling->queries, queries);
        uint32_t seen_keys = span->position + (end - 1) / group + 1;
        if (seen_keys <= first_key)
            break;
        if (!tiling->tiles)
            continue;
        tiling->tiles[tiling->count] = (struct step_tile){
            .first_row = span->first_token,
            .position = span->position,
            .first_block = span->first_block,
            .first_query = first,
            .query_count = end - first,
            .first_key = first_key,
            .end_key = MIN(end_key, seen_keys),
            .partial = partial,
        };
    }
}

/* Each segment is read once, and leaves a partial result for every row. */
static void work_add_split(struct work *work, const struct plan_span *span)
{
    uint32_t rows = span->token_count;
    for (uint32_t i = 0; work->merges && i < rows; i++)
        work->merges[work->merge_count + i] =
            (struct step_merge){span->first_token + i, work->partial_count + i,
                                segment_count(span->position + i + 1), rows};
    work->merge_count += rows;
    for (uint32_t key = 0; key < span->position + rows; key = segment_end(key)) {
        work_add(work, &work->narrow, span, key, segment_end(key), (int32_t)work->partial_count);
        work->partial_count += rows;
    }
}

static bool span_is_wide(const struct work *work, const struct plan_span *span)
{
    return work->may_be_wide && span->token_count > DECODING_MAX_TOKENS &&
           tile_count(work->step_builder, span->token_count) > 1;
}

/* A decoding span is split if it alone is more than one block's fair share of the step. Past a wave
 * of rows that gains nothing, which bounds the folds. */
static bool span_is_split(const struct work *work, const struct plan_span *span,
                          uint64_t total_keys)
{
    const struct step_builder *step_builder = work->step_builder;
    uint32_t rows = span->token_count;
    uint32_t keys = span->position + rows;
    uint32_t segments = segment_count(keys);
    return rows <= DECODING_MAX_TOKENS && segments > 1 &&
           keys > total_keys / step_builder->wave_tiles &&
           rows <= step_builder->wave_tiles - work->merge_count &&
           rows * segments <= step_builder->max_partials - work->partial_count;
}

static void work_cut(struct work *work, const struct plan *plan)
{
    const struct step_builder *step_builder = work->step_builder;
    if (step_builder->wave_tiles == 0)
        return;
    uint64_t total_keys = 0;
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        if (!span_is_wide(work, span))
            total_keys +=
                tile_count(step_builder, span->token_count) * (span->position + span->token_count);
    }
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        if (span_is_split(work, span, total_keys))
            work_add_split(work, span);
        else
            work_add(work, span_is_wide(work, span) ? &work->wide : &work->narrow, span, 0,
                     span->position + span->token_count, TILE_WHOLE);
    }
}

static void rows_write(struct step_row *rows, const struct plan *plan)
{
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        for (uint32_t token = 0; token < span->token_count; token++) {
            uint32_t row = span->first_token + token;
            rows[row] = (struct step_row){plan->tokens[row], span->slot, span->position + token,
                                          span->first_block, true};
        }
    }
}

/* An empty array may be NULL, which memcpy does not accept. */
static void array_write(char *target, const void *source, size_t count, size_t size)
{
    if (count)
        memcpy(target, source, count * size);
}

static void later_tables_write(const struct step_builder *step_builder, const struct plan *plan,
                               char *host)
{
    struct later_tables tables = step_builder_later_tables(step_builder);
    for (size_t i = 0; i < tables.count && plan->block_count; i++)
        memcpy(host + tables.offset + i * tables.stride, plan->blocks + (i + 1) * plan->block_count,
               plan->block_count * sizeof *plan->blocks);
}

size_t step_builder_write(const struct step_builder *step_builder, const struct plan *plan,
                          uint32_t graph_rows, char *host, const char *device, struct step *step)
{
    struct work work = {
        .step_builder = step_builder,
        .may_be_wide = step_builder->uses_wide_tiles && graph_rows == 0,
        .narrow.queries = TILE_QUERIES,
        .wide.queries = WIDE_TILE_QUERIES,
    };
    struct work counted = work;
    work_cut(&counted, plan);
    uint32_t tiles = counted.narrow.count;
    struct step_size size = {plan->token_count, plan->sample_count, counted.merge_count, tiles,
                             counted.wide.count};
    if (graph_rows)
        size = graph_size(step_builder, graph_rows);
    struct layout at = layout_of(size, plan, tiles + size.wide_tiles);

    memset(host, 0, at.blocks);
    *(struct step_header *)host = (struct step_header){plan->block_count, tiles};
    rows_write((struct step_row *)(host + at.rows), plan);
    work.narrow.tiles = (struct step_tile *)(host + at.tiles);
    work.wide.tiles = work.narrow.tiles + tiles;
    work.merges = (struct step_merge *)(host + at.merges);
    work_cut(&work, plan);
    array_write(host + at.samples, plan->samples, plan->sample_count, sizeof *plan->samples);
    array_write(host + at.blocks, plan->blocks, plan->block_count, sizeof *plan->blocks);
    array_write(host + at.biases, plan->biases, plan->bias_count, sizeof *plan->biases);
    array_write(host + at.masks, plan->masks, plan->mask_word_count, sizeof *plan->masks);
    array_write(host + at.history, plan->history, plan->history_count, sizeof *plan->history);
    later_tables_write(step_builder, plan, host);

    *step = (struct step){
        .size = size,
        .header = (const struct step_header *)device,
        .samples = (const struct plan_sample *)(device + at.samples),
        .rows = (const struct step_row *)(device + at.rows),
        .merges = (const struct step_merge *)(device + at.merges),
        .blocks = (const uint32_t *)(device + at.blocks),
        .wide_tiles = (const struct step_tile *)(device + at.tiles) + tiles,
        .biases = (const troupe_logit_bias *)(device + at.biases),
        .masks = (const uint32_t *)(device + at.masks),
        .history = (const int32_t *)(device + at.history),
    };
    return at.end;
}
