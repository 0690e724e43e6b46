/* Keys are cut into segments at fixed positions. Each segment has its own softmax, and a query's
 * segments are merged in order. So prefill, decode and every way of sharing the work give the same
 * bits.
 *
 * The unit of work is a query tile: the query heads of one KV head, for a few consecutive tokens of
 * one sequence. A task takes one tile through its segments. When there are too few tiles to occupy
 * the threads, a task takes one segment of a tile, and a second job merges the segments. */
#include "kernels/cpu/ops/attention.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/weight.h"
#include "runtime/integer.h"

enum {
    TILE_QUERIES = 48, /* unless one token has more */
    TILES_PER_THREAD = 4,
    SPLIT_CONTEXTS = 4, /* how many decoding sequences of full length can be split */
};

struct query_tile {
    struct kv_head head;
    uint32_t first_head; /* of its queries */
    uint32_t first_row;
    uint32_t position; /* of its first token */
    uint32_t tokens;
    uint32_t window;
};

/* One query tile over one segment. */
struct work_item {
    const struct query_tile *tile;
    uint32_t segment;
};

struct attention_scratch {
    struct rows queries;
    struct rows totals;
    struct rows partials;
    struct interval *visible;
    float *panels;
};

struct attention {
    /* These four describe the operation that is running. */
    const struct op *op;
    uint32_t head_size;
    uint32_t group; /* query heads for each KV head */
    uint32_t tile_tokens;

    struct query_tile *tiles;
    struct attention_scratch *scratch; /* for each thread */
    struct rows split;                 /* partials, as [tile][segment][query] */
    size_t split_capacity;
};

struct attention_job {
    const struct cpu *cpu;
    uint32_t window;
    uint32_t tile_count;
    uint32_t max_segments; /* of any tile */
    uint32_t max_queries;  /* of any tile */
};

/* The most that any layer needs. */
struct attention_needs {
    size_t tiles;
    uint32_t tile_queries;
    uint32_t query_heads;
    uint32_t head_size;
};

static uint32_t tile_max_tokens(struct heads heads)
{
    return MAX(TILE_QUERIES / (heads.query / heads.kv), 1);
}

static struct attention_needs needs_find(const struct device_config *config)
{
    const struct device_limits *limits = &config->limits;
    struct attention_needs needs = {0};
    for (uint32_t i = 0; i < config->program->kv_layer_count; i++) {
        struct heads heads = config->program->kv_layers[i].heads;
        size_t tiles = limits->max_batch + limits->step_tokens / tile_max_tokens(heads);
        needs.tiles = MAX(needs.tiles, tiles * heads.kv);
        needs.tile_queries =
            MAX(needs.tile_queries, tile_max_tokens(heads) * (heads.query / heads.kv));
        needs.query_heads = MAX(needs.query_heads, heads.query);
        needs.head_size = MAX(needs.head_size, heads.size);
    }
    return needs;
}

struct attention *attention_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    struct attention_needs needs = needs_find(&cpu->config);
    struct attention *attention = workspace_new(workspace, 1, sizeof *attention);
    if (!attention)
        return NULL;
    attention->tiles = workspace_new(workspace, needs.tiles, sizeof(struct query_tile));

    size_t partial_floats = sizeof(struct partial) / sizeof(float) + needs.head_size;
    attention->split_capacity = divide_up(cpu->config.limits.max_context, SEGMENT_KEYS) *
                                needs.query_heads * SPLIT_CONTEXTS;
    attention->split = workspace_rows(workspace, attention->split_capacity, partial_floats);

    uint32_t threads = cpu->config.threads;
    uint32_t queries = needs.tile_queries;
    attention->scratch = workspace_new(workspace, threads, sizeof *attention->scratch);
    for (uint32_t i = 0; attention->scratch && i < threads; i++) {
        struct attention_scratch *scratch = &attention->scratch[i];
        scratch->queries = workspace_rows(workspace, queries, needs.head_size);
        scratch->totals = workspace_rows(workspace, queries, partial_floats);
        scratch->partials = workspace_rows(workspace, queries, partial_floats);
        scratch->visible = workspace_new(workspace, queries, sizeof *scratch->visible);
        scratch->panels = workspace_new(
            workspace, kv_store_scratch_floats(&cpu->store, needs.head_size), sizeof(float));
    }
    return attention;
}

static uint32_t tile_queries(const struct cpu *cpu, const struct query_tile *tile)
{
    return tile->tokens * cpu->attention->group;
}

/* The first key that a query sees. */
static uint32_t query_start(const struct cpu *cpu, const struct query_tile *tile, uint32_t query)
{
    return window_start(tile->position + query / cpu->attention->group, tile->window);
}

static uint32_t tile_first_segment(const struct query_tile *tile)
{
    return window_start(tile->position, tile->window) / SEGMENT_KEYS;
}

static uint32_t tile_end_segment(const struct query_tile *tile)
{
    return divide_up(tile->position + tile->tokens, SEGMENT_KEYS);
}

static uint32_t query_head(const struct cpu *cpu, const struct query_tile *tile, uint32_t query)
{
    return tile->first_head + query % cpu->attention->group;
}

/* Where a query lies in the input, or its result in the output. */
static float *tile_query(const struct cpu *cpu, const struct query_tile *tile, uint32_t query,
                         value_id value)
{
    return rows_at(cpu->values[value], tile->first_row + query / cpu->attention->group) +
           (size_t)query_head(cpu, tile, query) * cpu->attention->head_size;
}

static void tile_begin(const struct cpu *cpu, const struct query_tile *tile,
                       const struct attention_scratch *scratch)
{
    uint32_t size = cpu->attention->head_size;
    float scale = cpu->attention->op->scale / sqrtf((float)size);
    for (uint32_t query = 0; query < tile_queries(cpu, tile); query++)
        cpu->simd->scale(rows_at(scratch->queries, query),
                         tile_query(cpu, tile, query, cpu->attention->op->in[0]), scale, size);
}

/* The queries that see any of the segment. */
static struct interval item_queries(const struct cpu *cpu, struct work_item item)
{
    const struct query_tile *tile = item.tile;
    uint32_t first_key = item.segment * SEGMENT_KEYS;
    uint64_t last_position = (uint64_t)first_key + SEGMENT_KEYS - 1 + tile->window - 1;
    uint32_t first = first_key - MIN(first_key, tile->position);
    uint32_t end = MIN(last_position + 1 - tile->position, tile->tokens);
    return (struct interval){first * cpu->attention->group, end * cpu->attention->group};
}

static struct work_item tile_item(const struct query_tile *tile, uint32_t index)
{
    return (struct work_item){tile, tile_first_segment(tile) + index};
}

static bool item_exists(struct work_item item)
{
    return item.tile && item.segment < tile_end_segment(item.tile);
}

/* How many of the segment's keys the tile's last token sees. */
static uint32_t item_keys(struct work_item item)
{
    uint32_t keys = item.tile->position + item.tile->tokens;
    return MIN(keys - item.segment * SEGMENT_KEYS, SEGMENT_KEYS);
}

/* Meanwhile this prefetches the keys and values of `next`, if that item exists. */
static void item_attend(const struct cpu *cpu, struct work_item item, struct work_item next,
                        const struct attention_scratch *scratch, struct rows partials)
{
    const struct query_tile *tile = item.tile;
    uint32_t first_key = item.segment * SEGMENT_KEYS;
    struct interval queries = item_queries(cpu, item);
    uint32_t first = queries.first;
    uint32_t count = queries.end - first;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t position = tile->position + (first + i) / cpu->attention->group;
        uint32_t start = window_start(position, tile->window);
        scratch->visible[i] = (struct interval){start - MIN(start, first_key),
                                                MIN(position + 1 - first_key, SEGMENT_KEYS)};
    }
    struct segment segment;
    kv_store_read(&cpu->store, tile->head, first_key, item_keys(item), scratch->panels, &segment);
    segment.soft_cap = cpu->attention->op->soft_cap;
    if (item_exists(next)) {
        kv_store_set_upcoming(&cpu->store, next.tile->head, next.segment * SEGMENT_KEYS,
                              item_keys(next), &segment);
    }
    cpu->simd->attend(&segment, rows_from(scratch->queries, first), scratch->visible, count,
                      rows_from(partials, first));
}

static void tile_merge(const struct cpu *cpu, const struct query_tile *tile, uint32_t segment,
                       struct rows totals, struct rows partials)
{
    struct interval queries = item_queries(cpu, (struct work_item){tile, segment});
    for (uint32_t i = queries.first; i < queries.end; i++) {
        if (query_start(cpu, tile, i) >= segment * SEGMENT_KEYS)
            memcpy(rows_at(totals, i), rows_at(partials, i), totals.stride * sizeof(float));
        else
            cpu->simd->merge(partial_at(totals, i), partial_at(partials, i),
                             cpu->attention->head_size);
    }
}

/* A sink adds only to the sum. If that overflows, the result is rightly zero. */
static void tile_end(const struct cpu *cpu, const struct query_tile *tile, struct rows totals)
{
    const struct op *op = cpu->attention->op;
    const float *sinks = op->weights[0] == NO_WEIGHT ? NULL : cpu->weights[op->weights[0]].scales;
    for (uint32_t query = 0; query < tile_queries(cpu, tile); query++) {
        const struct partial *total = partial_at(totals, query);
        float sum = total->sum;
        if (sinks)
            sum += expf(sinks[query_head(cpu, tile, query)] - total->maximum);
        cpu->simd->scale(tile_query(cpu, tile, query, op->out), total->values, 1 / sum,
                         cpu->attention->head_size);
    }
}

static void tile_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct cpu *cpu = ((const struct attention_job *)context)->cpu;
    const struct query_tile *tile = &cpu->attention->tiles[task];
    const struct attention_scratch *scratch = &cpu->attention->scratch[thread];
    tile_begin(cpu, tile, scratch);
    uint32_t first = tile_first_segment(tile);
    for (uint32_t segment = first; segment < tile_end_segment(tile); segment++) {
        struct work_item next = {tile, segment + 1};
        uint32_t next_task;
        if (!item_exists(next) && thread_pool_next_task(cpu->thread_pool, thread, &next_task))
            next = tile_item(&cpu->attention->tiles[next_task], 0);
        item_attend(cpu, (struct work_item){tile, segment}, next, scratch,
                    segment > first ? scratch->partials : scratch->totals);
        if (segment > first)
            tile_merge(cpu, tile, segment, scratch->totals, scratch->partials);
    }
    tile_end(cpu, tile, scratch->totals);
}

static struct rows split_partials(const struct attention_job *job, size_t tile, uint32_t index)
{
    return rows_from(job->cpu->attention->split,
                     (tile * job->max_segments + index) * job->max_queries);
}

static struct work_item split_item(const struct attention_job *job, uint32_t task)
{
    return tile_item(&job->cpu->attention->tiles[task / job->max_segments],
                     task % job->max_segments);
}

static void split_attend_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct attention_job *job = context;
    const struct cpu *cpu = job->cpu;
    struct work_item item = split_item(job, task);
    if (!item_exists(item))
        return;
    struct work_item next = {0};
    uint32_t next_task;
    if (thread_pool_next_task(cpu->thread_pool, thread, &next_task))
        next = split_item(job, next_task);
    tile_begin(cpu, item.tile, &cpu->attention->scratch[thread]);
    item_attend(cpu, item, next, &cpu->attention->scratch[thread],
                split_partials(job, task / job->max_segments, task % job->max_segments));
}

static void split_merge_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct attention_job *job = context;
    const struct query_tile *tile = &job->cpu->attention->tiles[task];
    struct rows totals = split_partials(job, task, 0);
    for (uint32_t i = 1; item_exists(tile_item(tile, i)); i++)
        tile_merge(job->cpu, tile, tile_item(tile, i).segment, totals,
                   split_partials(job, task, i));
    tile_end(job->cpu, tile, totals);
}

/* A span's last tiles have the most keys. They are listed first, which leaves the short ones to be
 * stolen. */
static void span_list_tiles(struct attention_job *job, const struct plan_span *span,
                            struct kv_head head, uint32_t first_head)
{
    const struct attention *attention = job->cpu->attention;
    for (uint32_t end = span->token_count; end > 0;) {
        uint32_t tokens = MIN(end, attention->tile_tokens);
        end -= tokens;
        struct query_tile tile = {head,   first_head, span->first_token + end, span->position + end,
                                  tokens, job->window};
        attention->tiles[job->tile_count++] = tile;
        job->max_segments =
            MAX(job->max_segments, tile_end_segment(&tile) - tile_first_segment(&tile));
        job->max_queries = MAX(job->max_queries, tile_queries(job->cpu, &tile));
    }
}

static bool job_should_split(const struct attention_job *job)
{
    uint32_t threads = job->cpu->config.threads;
    size_t partials = (size_t)job->tile_count * job->max_segments * job->max_queries;
    return threads > 1 && job->tile_count < TILES_PER_THREAD * threads && job->max_segments > 1 &&
           partials <= job->cpu->attention->split_capacity;
}

void attention_run(struct cpu *cpu, const struct op *op)
{
    const struct plan *plan = cpu->step.plan;
    const struct kv_layer *layer = &cpu->compiled.program.kv_layers[op->kv_layer];
    struct attention_job job = {.cpu = cpu, .window = layer->window};
    struct attention *attention = cpu->attention;
    attention->op = op;
    attention->head_size = layer->heads.size;
    attention->group = layer->heads.query / layer->heads.kv;
    attention->tile_tokens = tile_max_tokens(layer->heads);
    for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
         span++) {
        const uint32_t *table = plan_table(plan, span, layer->cache);
        for (uint32_t head = 0; head < layer->heads.kv; head++)
            span_list_tiles(&job, span, kv_store_head(&cpu->store, layer, head, table),
                            head * attention->group);
    }
    if (job_should_split(&job)) {
        thread_pool_run(cpu->thread_pool, split_attend_task, &job,
                        job.tile_count * job.max_segments);
        thread_pool_run(cpu->thread_pool, split_merge_task, &job, job.tile_count);
    } else {
        thread_pool_run(cpu->thread_pool, tile_task, &job, job.tile_count);
    }
}
