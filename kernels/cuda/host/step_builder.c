/* Computes where each array of a step lies, and writes the arrays. */
#include "kernels/cuda/host/step_builder.h"

#include <string.h>

#include "runtime/integer.h"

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

void step_builder_init(struct step_builder *builder, const struct device_config *config,
                       uint32_t wave_blocks)
{
    *builder = (struct step_builder){.limits = config->limits,
                                     .cache_count = config->program->caches.count};
    tile_scheduler_init(&builder->attention, config, wave_blocks);
}

/* A size that holds every plan of up to `rows` tokens. */
static struct step_size graph_size(const struct step_builder *builder, uint32_t rows)
{
    return (struct step_size){
        .rows = rows,
        .samples = MIN(rows, builder->limits.max_samples),
        .merges = MIN(rows, builder->attention.wave_tiles),
        .tiles = MAX(rows, builder->attention.wave_tiles),
    };
}

struct later_tables step_builder_later_tables(const struct step_builder *builder)
{
    const struct device_limits *limits = &builder->limits;
    struct plan largest = {
        .block_count = limits->max_batch * divide_up(limits->max_context, limits->block_size),
        .bias_count = limits->max_biases,
        .mask_word_count = limits->max_batch * limits->mask_words,
        .history_count = limits->max_context,
    };
    size_t tiles = tile_scheduler_max_tiles(&builder->attention, limits);
    return (struct later_tables){
        .offset = layout_of(graph_size(builder, limits->step_tokens), &largest, tiles).end,
        .stride = largest.block_count * sizeof *largest.blocks,
        .count = builder->cache_count - 1,
    };
}

size_t step_builder_max_bytes(const struct step_builder *builder)
{
    struct later_tables tables = step_builder_later_tables(builder);
    return tables.offset + tables.count * tables.stride;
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

static void later_tables_write(const struct step_builder *builder, const struct plan *plan,
                               char *host)
{
    struct later_tables tables = step_builder_later_tables(builder);
    for (size_t i = 0; i < tables.count && plan->block_count; i++)
        memcpy(host + tables.offset + i * tables.stride, plan->blocks + (i + 1) * plan->block_count,
               plan->block_count * sizeof *plan->blocks);
}

size_t step_builder_write(const struct step_builder *builder, const struct plan *plan,
                          uint32_t graph_rows, char *host, const char *device, struct step *step)
{
    struct tile_schedule schedule = {
        .scheduler = &builder->attention,
        .may_be_wide = builder->attention.uses_wide_tiles && graph_rows == 0,
        .narrow.queries = TILE_QUERIES,
        .wide.queries = WIDE_TILE_QUERIES,
    };
    struct tile_schedule counted = schedule;
    tile_schedule_fill(&counted, plan);
    uint32_t tiles = counted.narrow.count;
    struct step_size size = {plan->token_count, plan->sample_count, counted.merge_count, tiles,
                             counted.wide.count};
    if (graph_rows)
        size = graph_size(builder, graph_rows);
    struct layout at = layout_of(size, plan, tiles + size.wide_tiles);

    memset(host, 0, at.blocks);
    *(struct step_header *)host = (struct step_header){plan->block_count, tiles};
    rows_write((struct step_row *)(host + at.rows), plan);
    schedule.narrow.tiles = (struct step_tile *)(host + at.tiles);
    schedule.wide.tiles = schedule.narrow.tiles + tiles;
    schedule.merges = (struct step_merge *)(host + at.merges);
    tile_schedule_fill(&schedule, plan);
    array_write(host + at.samples, plan->samples, plan->sample_count, sizeof *plan->samples);
    array_write(host + at.blocks, plan->blocks, plan->block_count, sizeof *plan->blocks);
    array_write(host + at.biases, plan->biases, plan->bias_count, sizeof *plan->biases);
    array_write(host + at.masks, plan->masks, plan->mask_word_count, sizeof *plan->masks);
    array_write(host + at.history, plan->history, plan->history_count, sizeof *plan->history);
    later_tables_write(builder, plan, host);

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
