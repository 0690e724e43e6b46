/* Keys are cut into segments at fixed positions. Each segment has its own softmax, and a query's
 * segments fold in order, so prefill, decode and every way of sharing the work give the same bits.
 *
 * The unit of work is a band: the query heads of one KV head, for a few consecutive tokens of one
 * sequence. A task walks one band through its segments. When there are too few bands to occupy the
 * threads, a task takes one segment of a band, and a second job folds them. */
#include "kernels/cpu/ops/attention.h"

#include <math.h>
#include <string.h>

#include "runtime/integer.h"

enum {
    BAND_QUERIES = 48, /* unless one token has more */
    BANDS_PER_THREAD = 4,
    SPLIT_CONTEXTS = 4, /* how many decoding sequences of full length can be split */
};

struct band {
    struct kv_head head;
    uint32_t first_row;
    uint32_t position; /* of its first token */
    uint32_t tokens;
    uint32_t window;
};

/* One band over one segment. */
struct piece {
    const struct band *band;
    uint32_t segment;
};

struct attention_scratch {
    struct rows queries;
    struct rows totals;
    struct rows partials;
    struct interval *seen;
    float *panels;
};

struct attention {
    const struct op *op; /* the one that is running */
    uint32_t head_size;
    uint32_t group; /* query heads for each KV head */
    uint32_t band_tokens;
    struct band *bands;
    struct attention_scratch *scratch; /* for each thread */
    struct rows split;                 /* partials, by band, then segment, then query */
    size_t split_capacity;
};

struct attention_job {
    const struct cpu *cpu;
    uint32_t window;
    uint32_t band_count;
    uint32_t max_segments; /* of any band */
    uint32_t max_queries;  /* likewise */
};

struct attention *attention_new(struct cpu *cpu)
{
    struct workspace *workspace = &cpu->workspace;
    struct heads heads = program_heads(cpu->config.program);
    const struct device_limits *limits = &cpu->config.limits;
    struct attention *attention = workspace_new(workspace, 1, sizeof *attention);
    if (!attention)
        return NULL;
    attention->head_size = heads.size;
    attention->group = heads.query / heads.kv;
    attention->band_tokens = MAX(BAND_QUERIES / attention->group, 1);
    size_t bands = limits->max_batch + limits->step_tokens / attention->band_tokens;
    attention->bands = workspace_new(workspace, bands * heads.kv, sizeof(struct band));

    size_t partial_floats = sizeof(struct partial) / sizeof(float) + heads.size;
    attention->split_capacity =
        divide_up(limits->max_context, SEGMENT_KEYS) * heads.query * SPLIT_CONTEXTS;
    attention->split = workspace_rows(workspace, attention->split_capacity, partial_floats);

    uint32_t threads = cpu->config.threads;
    uint32_t queries = attention->band_tokens * attention->group;
    attention->scratch = workspace_new(workspace, threads, sizeof *attention->scratch);
    for (uint32_t i = 0; attention->scratch && i < threads; i++) {
        struct attention_scratch *scratch = &attention->scratch[i];
        scratch->queries = workspace_rows(workspace, queries, heads.size);
        scratch->totals = workspace_rows(workspace, queries, partial_floats);
        scratch->partials = workspace_rows(workspace, queries, partial_floats);
        scratch->seen = workspace_new(workspace, queries, sizeof *scratch->seen);
        scratch->panels =
            workspace_new(workspace, kv_store_scratch_floats(&cpu->store), sizeof(float));
    }
    return attention;
}

static uint32_t band_queries(const struct cpu *cpu, const struct band *band)
{
    return band->tokens * cpu->attention->group;
}

/* The first key that a query sees. */
static uint32_t query_start(const struct cpu *cpu, const struct band *band, uint32_t query)
{
    return window_start(band->position + query / cpu->attention->group, band->window);
}

static uint32_t band_first_segment(const struct band *band)
{
    return window_start(band->position, band->window) / SEGMENT_KEYS;
}

static uint32_t band_end_segment(const struct band *band)
{
    return divide_up(band->position + band->tokens, SEGMENT_KEYS);
}

/* Where a query lies in the input, or its result in the output. */
static float *band_query(const struct cpu *cpu, const struct band *band, uint32_t query,
                         value_id value)
{
    uint32_t group = cpu->attention->group;
    size_t head = band->head.head * group + query % group;
    return rows_at(cpu->values[value], band->first_row + query / group) +
           head * cpu->attention->head_size;
}

static void band_begin(const struct cpu *cpu, const struct band *band,
                       const struct attention_scratch *scratch)
{
    uint32_t size = cpu->attention->head_size;
    float scale = cpu->attention->op->scale / sqrtf((float)size);
    for (uint32_t query = 0; query < band_queries(cpu, band); query++)
        cpu->simd->scale(rows_at(scratch->queries, query),
                         band_query(cpu, band, query, cpu->attention->op->in[0]), scale, size);
}

/* The queries that see any of the segment. */
static struct interval piece_queries(const struct cpu *cpu, struct piece piece)
{
    const struct band *band = piece.band;
    uint32_t first_key = piece.segment * SEGMENT_KEYS;
    uint64_t last_seer = (uint64_t)first_key + SEGMENT_KEYS - 1 + band->window - 1;
    uint32_t first = first_key - MIN(first_key, band->position);
    uint32_t end = MIN(last_seer + 1 - band->position, band->tokens);
    return (struct interval){first * cpu->attention->group, end * cpu->attention->group};
}

static struct piece band_piece(const struct band *band, uint32_t index)
{
    return (struct piece){band, band_first_segment(band) + index};
}

static bool piece_exists(struct piece piece)
{
    return piece.band && piece.segment < band_end_segment(piece.band);
}

/* How many of the segment's keys its last token sees. */
static uint32_t piece_keys(struct piece piece)
{
    uint32_t keys = piece.band->position + piece.band->tokens;
    return MIN(keys - piece.segment * SEGMENT_KEYS, SEGMENT_KEYS);
}

/* Fetches the keys and values of `next` meanwhile, if there is such a piece. */
static void piece_attend(const struct cpu *cpu, struct piece piece, struct piece next,
                         const struct attention_scratch *scratch, struct rows partials)
{
    const struct band *band = piece.band;
    uint32_t first_key = piece.segment * SEGMENT_KEYS;
    struct interval queries = piece_queries(cpu, piece);
    uint32_t first = queries.first;
    uint32_t count = queries.end - first;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t position = band->position + (first + i) / cpu->attention->group;
        uint32_t start = window_start(position, band->window);
        scratch->seen[i] = (struct interval){start - MIN(start, first_key),
                                             MIN(position + 1 - first_key, SEGMENT_KEYS)};
    }
    struct segment segment;
    kv_store_read(&cpu->store, band->head, first_key, piece_keys(piece), scratch->panels, &segment);
    if (piece_exists(next)) {
        kv_store_foresee(&cpu->store, next.band->head, next.segment * SEGMENT_KEYS,
                         piece_keys(next), &segment);
    }
    cpu->simd->attend(&segment, rows_from(scratch->queries, first), scratch->seen, count,
                      rows_from(partials, first));
}

static void band_fold(const struct cpu *cpu, const struct band *band, uint32_t segment,
                      struct rows totals, struct rows partials)
{
    struct interval queries = piece_queries(cpu, (struct piece){band, segment});
    for (uint32_t i = queries.first; i < queries.end; i++) {
        if (query_start(cpu, band, i) >= segment * SEGMENT_KEYS)
            memcpy(rows_at(totals, i), rows_at(partials, i), totals.stride * sizeof(float));
        else
            cpu->simd->fold(partial_at(totals, i), partial_at(partials, i),
                            cpu->attention->head_size);
    }
}

static void band_end(const struct cpu *cpu, const struct band *band, struct rows totals)
{
    for (uint32_t query = 0; query < band_queries(cpu, band); query++) {
        const struct partial *total = partial_at(totals, query);
        cpu->simd->scale(band_query(cpu, band, query, cpu->attention->op->out), total->values,
                         1 / total->sum, cpu->attention->head_size);
    }
}

static void band_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct cpu *cpu = ((const struct attention_job *)context)->cpu;
    const struct band *band = &cpu->attention->bands[task];
    const struct attention_scratch *scratch = &cpu->attention->scratch[thread];
    band_begin(cpu, band, scratch);
    uint32_t first = band_first_segment(band);
    for (uint32_t segment = first; segment < band_end_segment(band); segment++) {
        struct piece next = {band, segment + 1};
        uint32_t next_task;
        if (!piece_exists(next) && thread_pool_next_task(cpu->thread_pool, thread, &next_task))
            next = band_piece(&cpu->attention->bands[next_task], 0);
        piece_attend(cpu, (struct piece){band, segment}, next, scratch,
                     segment > first ? scratch->partials : scratch->totals);
        if (segment > first)
            band_fold(cpu, band, segment, scratch->totals, scratch->partials);
    }
    band_end(cpu, band, scratch->totals);
}

static struct rows split_partials(const struct attention_job *job, size_t band, uint32_t piece)
{
    return rows_from(job->cpu->attention->split,
                     (band * job->max_segments + piece) * job->max_queries);
}

static struct piece split_piece(const struct attention_job *job, uint32_t task)
{
    return band_piece(&job->cpu->attention->bands[task / job->max_segments],
                      task % job->max_segments);
}

static void split_attend_task(const void *context, uint32_t task, uint32_t thread)
{
    const struct attention_job *job = context;
    const struct cpu *cpu = job->cpu;
    struct piece piece = split_piece(job, task);
    if (!piece_exists(piece))
        return;
    struct piece next = {0};
    uint32_t next_task;
    if (thread_pool_next_task(cpu->thread_pool, thread, &next_task))
        next = split_piece(job, next_task);
    band_begin(cpu, piece.band, &cpu->attention->scratch[thread]);
    piece_attend(cpu, piece, next, &cpu->attention->scratch[thread],
                 split_partials(job, task / job->max_segments, task % job->max_segments));
}

static void split_fold_task(const void *context, uint32_t task, uint32_t thread)
{
    (void)thread;
    const struct attention_job *job = context;
    const struct band *band = &job->cpu->attention->bands[task];
    struct rows totals = split_partials(job, task, 0);
    for (uint32_t i = 1; piece_exists(band_piece(band, i)); i++)
        band_fold(job->cpu, band, band_piece(band, i).segment, totals,
                  split_partials(job, task, i));
    band_end(job->cpu, band, totals);
}

/* A span's late bands are its longest. They come first, which leaves the short ones to steal. */
static void span_list_bands(struct attention_job *job, const struct plan_span *span,
                            struct kv_head head)
{
    const struct attention *attention = job->cpu->attention;
    for (uint32_t end = span->token_count; end > 0;) {
        uint32_t tokens = MIN(end, attention->band_tokens);
        end -= tokens;
        struct band band = {head, span->first_token + end, span->position + end, tokens,
                            job->window};
        attention->bands[job->band_count++] = band;
        job->max_segments =
            MAX(job->max_segments, band_end_segment(&band) - band_first_segment(&band));
        job->max_queries = MAX(job->max_queries, band_queries(job->cpu, &band));
    }
}

static bool job_should_split(const struct attention_job *job)
{
    uint32_t threads = job->cpu->config.threads;
    size_t partials = (size_t)job->band_count * job->max_segments * job->max_queries;
    return threads > 1 && job->band_count < BANDS_PER_THREAD * threads && job->max_segments > 1 &&
           partials <= job->cpu->attention->split_capacity;
}

void attention_run(struct cpu *cpu, const struct op *op)
{
    const struct plan *plan = cpu->step.plan;
    const struct kv_layer *layer = &cpu->compiled.program.kv_layers[op->kv_layer];
    struct attention_job job = {.cpu = cpu, .window = layer->window};
    cpu->attention->op = op;
    for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
         span++) {
        const uint32_t *table = plan_table(plan, span, layer->cache);
        for (uint32_t head = 0; head < layer->heads.kv; head++)
            span_list_bands(&job, span, (struct kv_head){table, layer->block_layer, head});
    }
    if (job_should_split(&job)) {
        thread_pool_run(cpu->thread_pool, split_attend_task, &job,
                        job.band_count * job.max_segments);
        thread_pool_run(cpu->thread_pool, split_fold_task, &job, job.band_count);
    } else {
        thread_pool_run(cpu->thread_pool, band_task, &job, job.band_count);
    }
}
