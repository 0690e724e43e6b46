/* How the host cuts a GPU's attention into tiles. No GPU is needed. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "kernels/cuda/host/step_builder.h"
#include "kernels/draw.h"
#include "runtime/integer.h"

enum {
    MAX_BATCH = 12,
    STEP_TOKENS = 256,
    MAX_CONTEXT = 4096,
    MAX_GROUP = 24,
    SEEDS = 2000,
};

TestSuite(tiles, .timeout = 60);

/* A number from 0 to count - 1. */
static uint32_t pick(uint64_t *state, uint32_t count)
{
    *state = draw_bits(*state, 1);
    return *state % count;
}

static struct kv_layer layer_pick(uint64_t *state)
{
    static const uint32_t sizes[] = {64, 96, 128, 256, 512};
    static const uint32_t windows[] = {1, 37, 128, 129, 1024, WINDOW_WHOLE};
    uint32_t kv = 1 + pick(state, 8);
    uint32_t group = 1 + pick(state, MAX_GROUP);
    uint32_t size = sizes[pick(state, COUNT_OF(sizes))];
    return (struct kv_layer){{kv * group, kv, size},
                             .window = windows[pick(state, COUNT_OF(windows))]};
}

/* Mostly single tokens, with some drafts and some prefill. */
static void spans_pick(struct plan *plan, uint64_t *state)
{
    for (uint32_t left = 1 + pick(state, MAX_BATCH); left > 0; left--) {
        uint32_t tokens = pick(state, 2) ? 1 : 1 + pick(state, pick(state, 2) ? 17 : 100);
        if (plan->token_count + tokens > STEP_TOKENS)
            return;
        plan->spans[plan->span_count++] =
            (struct plan_span){.position = pick(state, MAX_CONTEXT - tokens + 1),
                               .first_token = plan->token_count,
                               .token_count = tokens};
        plan->token_count += tokens;
    }
}

/* What the tiles of one kind do for each query of one KV head. */
struct coverage {
    uint32_t keys[STEP_TOKENS][MAX_GROUP]; /* that it sees, counted once for each tile */
    uint32_t partials[STEP_TOKENS][MAX_GROUP];
};

static const struct step_merge *merge_find(const struct step_attention *work, uint32_t row)
{
    for (uint32_t i = 0; i < work->merge_count; i++) {
        if (work->merges[i].row == row && work->merges[i].partial_count)
            return &work->merges[i];
    }
    return NULL;
}

/* False if the tile reads a key that its span may have given up, or writes out of bounds. */
static bool tile_add(struct coverage *coverage, const struct tile_scheduler *kind,
                     const struct step_attention *work, const struct step_tile *tile)
{
    uint32_t group = kind->heads.query / kind->heads.kv;
    for (uint32_t query = tile->first_query; query < tile->first_query + tile->query_count;
         query++) {
        uint32_t token = query / group;
        uint32_t row = tile->first_row + token;
        uint32_t first = MAX(tile->first_key, window_start(tile->position + token, kind->window));
        uint32_t end = MIN(tile->end_key, tile->position + token + 1);
        coverage->keys[row][query % group] += end - MIN(first, end);
        const struct step_merge *merge = merge_find(work, row);
        if (!merge != (tile->partial == TILE_WHOLE))
            return false;
        if (!merge)
            continue;
        uint32_t offset = tile->partial + token - merge->first_partial;
        if (tile->partial + token >= kind->max_partials || offset % merge->partial_stride)
            return false;
        coverage->partials[row][query % group] +=
            offset / merge->partial_stride < merge->partial_count;
    }
    return tile->first_key < tile->end_key &&
           tile->first_key >= window_start(tile->position, kind->window);
}

static bool kind_is_covered(const struct tile_scheduler *kind, const struct step *step,
                            const struct step_attention *work, uint32_t rows)
{
    struct coverage coverage = {0};
    const struct step_tile *narrow =
        (const struct step_tile *)((const char *)work->tile_range + work->tile_range->offset);
    bool is_right = true;
    for (uint32_t i = 0; i < work->tile_range->count; i++)
        is_right &= narrow[i].query_count <= kind->narrow_queries &&
                    tile_add(&coverage, kind, work, &narrow[i]);
    for (uint32_t i = 0; i < work->wide_tile_count; i++)
        is_right &= work->wide_tiles[i].query_count <= kind->wide_queries &&
                    tile_add(&coverage, kind, work, &work->wide_tiles[i]);
    for (uint32_t row = 0; row < rows; row++) {
        const struct step_merge *merge = merge_find(work, row);
        for (uint32_t head = 0; head < kind->heads.query / kind->heads.kv; head++)
            is_right &=
                coverage.keys[row][head] == MIN(step->rows[row].position + 1, kind->window) &&
                coverage.partials[row][head] == (merge ? merge->partial_count : 0);
    }
    return is_right;
}

Test(tiles, each_query_meets_each_key_of_its_window_once)
{
    static int32_t tokens[STEP_TOKENS];
    uint32_t merges = 0;
    uint32_t wide_tiles = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t state = seed;
        struct kv_layer layers[] = {layer_pick(&state), layer_pick(&state)};
        struct program program = {.kv_layers = layers, .kv_layer_count = 2, .caches.count = 1};
        struct device_config config = {
            .program = &program,
            .limits = {16, MAX_CONTEXT, MAX_BATCH, .step_tokens = STEP_TOKENS}};
        struct step_builder builder;
        step_builder_init(&builder, &config, 1 + pick(&state, 132));
        builder.kinds[pick(&state, 2)].wide_queries = WIDE_TILE_QUERIES;

        struct plan_span spans[MAX_BATCH];
        struct plan plan = {.spans = spans, .tokens = tokens};
        spans_pick(&plan, &state);
        uint32_t graph_rows = pick(&state, 2) ? STEP_TOKENS : 0;
        size_t capacity = step_builder_max_bytes(&builder);
        char *buffer = malloc(capacity);
        cr_assert(buffer);
        struct step step;
        bool is_right =
            step_builder_write(&builder, &plan, graph_rows, buffer, buffer, &step) <= capacity;
        for (size_t i = 0; i < COUNT_OF(layers); i++) {
            uint32_t kind = step_builder_kind(&builder, &layers[i]);
            const struct step_attention *work = &step.attention[kind];
            is_right &= kind_is_covered(&builder.kinds[kind], &step, work, plan.token_count);
            merges += graph_rows ? 0 : work->merge_count;
            wide_tiles += work->wide_tile_count;
        }
        free(buffer);
        cr_assert(is_right, "seed %llu", (unsigned long long)seed);
    }
    cr_expect(merges > 0 && wide_tiles > 0);
}
