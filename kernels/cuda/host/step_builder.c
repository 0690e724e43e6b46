/* Computes where each array of a step lies, and writes the arrays. */
#include "kernels/cuda/host/step_builder.h"

#include <string.h>

#include "runtime/integer.h"

/* Byte offsets. The tile ranges are at 0. */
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

/* Of all kinds together. */
struct attention_counts {
    size_t merges;
    size_t tiles;
};

static struct layout layout_of(struct step_size size, const struct plan *plan,
                               struct attention_counts counts)
{
    struct layout at = {.samples = MAX_CACHES * sizeof(struct step_tile_range)};
    at.rows = at.samples + size.samples * sizeof(struct plan_sample);
    at.merges = at.rows + size.rows * sizeof(struct step_row);
    at.blocks = at.merges + counts.merges * sizeof(struct step_merge);
    at.tiles = at.blocks + plan->block_count * sizeof *plan->blocks;
    at.biases = at.tiles + counts.tiles * sizeof(struct step_tile);
    at.masks = at.biases + plan->bias_count * sizeof *plan->biases;
    at.history = at.masks + plan->mask_word_count * sizeof *plan->masks;
    at.end = at.history + plan->history_count * sizeof *plan->history;
    return at;
}

uint32_t step_builder_kind(const struct step_builder *builder, const struct kv_layer *layer)
{
    uint32_t kind = 0;
    while (kind < builder->kind_count &&
           (builder->kinds[kind].window != layer->window ||
            memcmp(&builder->kinds[kind].heads, &layer->heads, sizeof layer->heads) != 0))
        kind++;
    return kind;
}

void step_builder_init(struct step_builder *builder, const struct device_config *config,
                       uint32_t multiprocessors)
{
    const struct program *program = config->program;
    *builder =
        (struct step_builder){.limits = config->limits, .cache_count = program->caches.count};
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        const struct kv_layer *layer = &program->kv_layers[i];
        if (step_builder_kind(builder, layer) == builder->kind_count)
            tile_scheduler_init(&builder->kinds[builder->kind_count++], layer, &config->limits,
                                multiprocessors);
    }
}

/* A size that holds every plan of up to `rows` tokens. */
static struct step_size graph_size(const struct step_builder *builder, uint32_t rows)
{
    return (struct step_size){rows, MIN(rows, builder->limits.max_samples)};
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
    struct attention_counts counts = {0};
    for (uint32_t kind = 0; kind < builder->kind_count; kind++) {
        counts.merges += tile_scheduler_max_merges(&builder->kinds[kind], limits->step_tokens);
        counts.tiles += tile_scheduler_max_tiles(&builder->kinds[kind], limits);
    }
    return (struct later_tables){
        .offset = layout_of(graph_size(builder, limits->step_tokens), &largest, counts).end,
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

/* Sets the counts in the step's `attention`. */
static struct attention_counts attention_count(const struct step_builder *builder,
                                               const struct plan *plan, uint32_t graph_rows,
                                               struct step *step)
{
    struct attention_counts counts = {0};
    for (uint32_t kind = 0; kind < builder->kind_count; kind++) {
        const struct tile_scheduler *scheduler = &builder->kinds[kind];
        struct tile_schedule schedule = tile_schedule_of(scheduler, graph_rows == 0);
        tile_schedule_fill(&schedule, plan);
        step->attention[kind] = (struct step_attention){
            .tile_count =
                graph_rows ? MAX(graph_rows, scheduler->wave_tiles) : schedule.narrow.count,
            .merge_count = graph_rows ? tile_scheduler_max_merges(scheduler, graph_rows)
                                      : schedule.merge_count,
            .wide_tile_count = schedule.wide.count,
        };
        counts.merges += step->attention[kind].merge_count;
        counts.tiles += schedule.narrow.count + schedule.wide.count;
    }
    return counts;
}

/* Writes each kind's wide tiles, narrow tiles and merges, and sets their addresses. */
static void attention_write(const struct step_builder *builder, const struct plan *plan,
                            struct layout at, char *host, const char *device, struct step *step)
{
    for (uint32_t kind = 0; kind < builder->kind_count; kind++) {
        if (builder->kinds[kind].wave_tiles == 0)
            continue;
        struct step_attention *work = &step->attention[kind];
        size_t range = kind * sizeof(struct step_tile_range);
        size_t narrow = at.tiles + work->wide_tile_count * sizeof(struct step_tile);
        struct tile_schedule schedule =
            tile_schedule_of(&builder->kinds[kind], work->wide_tile_count > 0);
        schedule.wide.tiles = (struct step_tile *)(host + at.tiles);
        schedule.narrow.tiles = (struct step_tile *)(host + narrow);
        schedule.merges = (struct step_merge *)(host + at.merges);
        tile_schedule_fill(&schedule, plan);
        *(struct step_tile_range *)(host + range) =
            (struct step_tile_range){narrow - range, schedule.narrow.count};
        work->tile_range = (const struct step_tile_range *)(device + range);
        work->wide_tiles = (const struct step_tile *)(device + at.tiles);
        work->merges = (const struct step_merge *)(device + at.merges);
        at.tiles = narrow + schedule.narrow.count * sizeof(struct step_tile);
        at.merges += work->merge_count * sizeof(struct step_merge);
    }
}

size_t step_builder_write(const struct step_builder *builder, const struct plan *plan,
                          uint32_t graph_rows, char *host, const char *device, struct step *step)
{
    step->size = graph_rows ? graph_size(builder, graph_rows)
                            : (struct step_size){plan->token_count, plan->sample_count};
    struct layout at =
        layout_of(step->size, plan, attention_count(builder, plan, graph_rows, step));

    memset(host, 0, at.blocks);
    rows_write((struct step_row *)(host + at.rows), plan);
    attention_write(builder, plan, at, host, device, step);
    array_write(host + at.samples, plan->samples, plan->sample_count, sizeof *plan->samples);
    array_write(host + at.blocks, plan->blocks, plan->block_count, sizeof *plan->blocks);
    array_write(host + at.biases, plan->biases, plan->bias_count, sizeof *plan->biases);
    array_write(host + at.masks, plan->masks, plan->mask_word_count, sizeof *plan->masks);
    array_write(host + at.history, plan->history, plan->history_count, sizeof *plan->history);
    later_tables_write(builder, plan, host);

    step->samples = (const struct plan_sample *)(device + at.samples);
    step->rows = (const struct step_row *)(device + at.rows);
    step->blocks = (const uint32_t *)(device + at.blocks);
    step->biases = (const troupe_logit_bias *)(device + at.biases);
    step->masks = (const uint32_t *)(device + at.masks);
    step->history = (const int32_t *)(device + at.history);
    return at.end;
}
