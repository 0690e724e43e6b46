/* Gives each span whole tiles, or splits a long decoding span as FlashDecoding does. */
#include "kernels/cuda/attention/tile_scheduler.h"

#include "runtime/integer.h"

enum {
    DECODING_MAX_TOKENS = 1 + PLAN_MAX_DRAFTS, /* of one span */
    MAX_PARTIALS = 2048,                       /* a million keys; rows beyond that are not split */
};

static uint32_t segment_index(uint32_t key)
{
    if (key < SEGMENT_LONG_START)
        return key / SEGMENT_SHORT_KEYS;
    return SEGMENT_SHORT_COUNT + (key - SEGMENT_LONG_START) / SEGMENT_LONG_KEYS;
}

static uint32_t segment_count(uint32_t first_key, uint32_t end_key)
{
    return segment_index(end_key - 1) + 1 - segment_index(first_key);
}

static uint32_t group_size(const struct tile_scheduler *scheduler)
{
    return scheduler->heads.query / scheduler->heads.kv;
}

static uint64_t tile_count(const struct tile_scheduler *scheduler, uint64_t tokens)
{
    return divide_up(tokens * group_size(scheduler), scheduler->narrow_queries);
}

void tile_scheduler_init(struct tile_scheduler *scheduler, const struct kv_layer *layer,
                         const struct device_limits *limits, uint32_t multiprocessors)
{
    bool is_large = head_is_large(layer->heads.size);
    *scheduler = (struct tile_scheduler){
        .heads = layer->heads,
        .window = layer->window,
        .narrow_queries = is_large ? LARGE_HEAD_TILE_QUERIES : TILE_QUERIES,
    };
    if (multiprocessors == 0 || !(is_large || head_is_small(layer->heads.size)))
        return;
    scheduler->wave_tiles =
        divide_up((uint64_t)TILE_BLOCKS_PER_SM * multiprocessors, layer->heads.kv);
    /* With a shorter window, launching the merge would cost more than splitting saves. */
    if (layer->window > SEGMENT_SHORT_KEYS) {
        uint64_t rows = (uint64_t)limits->max_batch * DECODING_MAX_TOKENS;
        scheduler->max_partials = MIN(rows * segment_count(0, limits->max_context), MAX_PARTIALS);
    }
}

size_t tile_scheduler_max_tiles(const struct tile_scheduler *scheduler,
                                const struct device_limits *limits)
{
    return tile_count(scheduler, limits->step_tokens) + limits->max_batch +
           scheduler->max_partials * tile_count(scheduler, 1);
}

/* Splitting more than one wave of rows gains nothing. */
uint32_t tile_scheduler_max_merges(const struct tile_scheduler *scheduler, uint32_t rows)
{
    return scheduler->max_partials ? MIN(rows, scheduler->wave_tiles) : 0;
}

struct tile_schedule tile_schedule_of(const struct tile_scheduler *scheduler, bool may_be_wide)
{
    return (struct tile_schedule){
        .scheduler = scheduler,
        .narrow.queries = scheduler->narrow_queries,
        .wide.queries = may_be_wide ? scheduler->wide_queries : 0,
    };
}

/* The keys that any of the span's queries sees. */
static struct range span_keys(const struct tile_scheduler *scheduler, const struct plan_span *span)
{
    uint32_t first = window_start(span->position, scheduler->window);
    return (struct range){first, span->position + span->token_count - first};
}

/* Adds tiles for all of a span's queries over a range of keys. The last queries see the most keys,
 * so their tiles go first. A tile of a split span must leave a partial result, so it keeps the keys
 * that have left its own window. */
static void tiles_add(const struct tile_schedule *schedule, struct tile_list *list,
                      const struct plan_span *span, uint32_t first_key, uint32_t end_key,
                      int32_t partial)
{
    uint32_t group = group_size(schedule->scheduler);
    uint32_t queries = span->token_count * group;
    for (uint32_t left = divide_up(queries, list->queries); left > 0; left--, list->count++) {
        uint32_t first = (left - 1) * list->queries;
        uint32_t end = MIN(first + list->queries, queries);
        uint32_t seen_keys = span->position + (end - 1) / group + 1;
        if (seen_keys <= first_key)
            break;
        if (!list->tiles)
            continue;
        uint32_t start = window_start(span->position + first / group, schedule->scheduler->window);
        list->tiles[list->count] = (struct step_tile){
            .first_row = span->first_token,
            .position = span->position,
            .first_block = span->first_block,
            .first_query = first,
            .query_count = end - first,
            .first_key = partial == TILE_WHOLE ? start : first_key,
            .end_key = MIN(end_key, seen_keys),
            .partial = partial,
        };
    }
}

/* Each segment is read once, and leaves a partial result for every row. */
static void split_tiles_add(struct tile_schedule *schedule, const struct plan_span *span)
{
    uint32_t rows = span->token_count;
    uint32_t first_key = span_keys(schedule->scheduler, span).first;
    for (uint32_t i = 0; schedule->merges && i < rows; i++)
        schedule->merges[schedule->merge_count + i] =
            (struct step_merge){span->first_token + i, schedule->partial_count + i,
                                segment_count(first_key, span->position + i + 1), rows};
    schedule->merge_count += rows;
    for (uint32_t key = first_key; key < span->position + rows; key = segment_end(key)) {
        tiles_add(schedule, &schedule->narrow, span, key, segment_end(key),
                  (int32_t)schedule->partial_count);
        schedule->partial_count += rows;
    }
}

static bool span_is_wide(const struct tile_schedule *schedule, const struct plan_span *span)
{
    return schedule->wide.queries && span->token_count > DECODING_MAX_TOKENS &&
           tile_count(schedule->scheduler, span->token_count) > 1;
}

/* A decoding span is split if it has more keys than one thread block's even share of the step. */
static bool span_is_split(const struct tile_schedule *schedule, const struct plan_span *span,
                          uint64_t total_keys)
{
    const struct tile_scheduler *scheduler = schedule->scheduler;
    uint32_t rows = span->token_count;
    struct range keys = span_keys(scheduler, span);
    uint32_t segments = segment_count(keys.first, keys.first + keys.count);
    return rows <= DECODING_MAX_TOKENS && segments > 1 &&
           keys.count > total_keys / scheduler->wave_tiles &&
           rows <= scheduler->wave_tiles - schedule->merge_count &&
           rows * segments <= scheduler->max_partials - schedule->partial_count;
}

void tile_schedule_fill(struct tile_schedule *schedule, const struct plan *plan)
{
    const struct tile_scheduler *scheduler = schedule->scheduler;
    if (scheduler->wave_tiles == 0)
        return;
    uint64_t total_keys = 0;
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        if (!span_is_wide(schedule, span))
            total_keys +=
                tile_count(scheduler, span->token_count) * span_keys(scheduler, span).count;
    }
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        if (span_is_split(schedule, span, total_keys))
            split_tiles_add(schedule, span);
        else
            tiles_add(schedule, span_is_wide(schedule, span) ? &schedule->wide : &schedule->narrow,
                      span, 0, span->position + span->token_count, TILE_WHOLE);
    }
}
