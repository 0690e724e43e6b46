/* Attention of some queries over one segment of keys.
 *
 * A score adds its head_size products in turn, and an output adds its keys' values in turn: lanes
 * hold different scores, or different outputs, and never parts of one sum. So a query gets the same
 * bits in a tile of any height. For a key that a query does not see, the value is never read and
 * the score is dropped, so whatever lies there is harmless. */
#pragma once

#include "kernels/cpu/simd/fetch.h"

/* sums[t][c] += factors[t][i] * vectors[c][i * stride], for each i below `count` in turn. */
SIMD_INLINE void segment_accumulate(uint32_t height, uint32_t width, vec sums[][TILE_WIDTH],
                                    struct rows factors, const float *const *vectors, size_t stride,
                                    uint32_t count, struct fetch *fetch)
{
    struct fetch local = *fetch; /* in registers */
    for (size_t i = 0; i < count; i++) {
        fetch_advance(&local, divide_up(width * sizeof(vec), CACHE_LINE_BYTES));
        vec splats[TILE_HEIGHT];
        foreach (t, height)
            splats[t] = vec_splat(rows_at(factors, t)[i]);
        foreach (c, width) {
            vec vector = vec_load(vectors[c] + i * stride);
            foreach (t, height)
                sums[t][c] = vec_fma(splats[t], vector, sums[t][c]);
        }
    }
    *fetch = local;
}

/* Scores at least the first `keys` keys. */
SIMD_INLINE void segment_score(uint32_t height, const struct segment *segment, struct rows queries,
                               uint32_t keys, float (*scores)[SEGMENT_KEYS], struct fetch *fetch)
{
    for (uint32_t first = 0; first < keys; first += TILE_WIDTH * LANES) {
        vec sums[TILE_HEIGHT][TILE_WIDTH];
        const float *vectors[TILE_WIDTH];
        foreach (c, TILE_WIDTH) {
            uint32_t key = first + c * LANES;
            vectors[c] = segment->keys[key / PANEL_KEYS] + key % PANEL_KEYS;
            foreach (t, height)
                sums[t][c] = (vec){0};
        }
        segment_accumulate(height, TILE_WIDTH, sums, queries, vectors, PANEL_KEYS,
                           segment->head_size, fetch);
        foreach (t, height) {
            foreach (c, TILE_WIDTH)
                vec_store(&scores[t][first + c * LANES], sums[t][c]);
        }
    }
}

SIMD_INLINE void segment_cap(float *scores, struct interval visible, float cap)
{
    for (uint32_t key = visible.first - visible.first % LANES; key < visible.end; key += LANES)
        vec_store(scores + key, vec_soft_cap(vec_load(scores + key), cap));
}

/* Turns one query's scores into unnormalized probabilities, and starts its partial. */
SIMD_INLINE void segment_softmax(float *scores, struct interval visible, struct partial *partial,
                                 uint32_t head_size)
{
    uint32_t first = visible.first - visible.first % LANES;
    for (uint32_t key = first; key < visible.first; key++)
        scores[key] = -INFINITY;
    for (uint32_t key = visible.end; key % LANES; key++)
        scores[key] = -INFINITY;
    vec largest = vec_load(scores + first);
    for (uint32_t key = first + LANES; key < visible.end; key += LANES)
        largest = vec_max(largest, vec_load(scores + key));
    float maximum = vec_largest(largest);

    vec sum = {0};
    for (uint32_t key = first; key < visible.end; key += LANES) {
        vec probabilities = vec_exp(vec_load(scores + key) - maximum);
        vec_store(scores + key, probabilities);
        sum += probabilities;
    }
    partial->maximum = maximum;
    partial->sum = vec_sum(sum);
    for (uint32_t i = 0; i < head_size; i += LANES)
        vec_store(partial->values + i, (vec){0});
}

/* Some queries' probabilities for the keys from `first` to `end`, and where their sums go. */
struct weighted_sum {
    const struct segment *segment;
    float (*probabilities)[SEGMENT_KEYS];
    struct rows partials;
    uint32_t first;
    uint32_t end;
    struct fetch *fetch;
};

/* Adds `width` vectors of the weighted values, starting at `element`. */
SIMD_INLINE void weighted_sum_tile(uint32_t height, uint32_t width, const struct weighted_sum *sum,
                                   uint32_t element)
{
    size_t head_size = sum->segment->head_size;
    vec sums[TILE_HEIGHT][TILE_WIDTH];
    foreach (t, height) {
        foreach (c, width)
            sums[t][c] = vec_load(partial_at(sum->partials, t)->values + element + c * LANES);
    }
    for (uint32_t key = sum->first, count; key < sum->end; key += count) {
        count = MIN(sum->end - key, PANEL_KEYS - key % PANEL_KEYS);
        const float *value = sum->segment->values[key / PANEL_KEYS] + key % PANEL_KEYS * head_size;
        const float *vectors[TILE_WIDTH];
        foreach (c, width)
            vectors[c] = value + element + c * LANES;
        struct rows probabilities = {(float *)sum->probabilities + key, SEGMENT_KEYS};
        segment_accumulate(height, width, sums, probabilities, vectors, head_size, count,
                           sum->fetch);
    }
    foreach (t, height) {
        foreach (c, width)
            vec_store(partial_at(sum->partials, t)->values + element + c * LANES, sums[t][c]);
    }
}

SIMD_FUNCTION void weighted_sum_add(uint32_t height, const struct weighted_sum *sum)
{
    uint32_t head_size = sum->segment->head_size;
    uint32_t element = 0;
    for (; element + TILE_WIDTH * LANES <= head_size; element += TILE_WIDTH * LANES)
        TILE_CALL(height, weighted_sum_tile, TILE_WIDTH, sum, element);
    for (; element < head_size; element += LANES)
        TILE_CALL(height, weighted_sum_tile, 1, sum, element);
}

/* A later query's keys start and end no sooner, so the queries that see any one key are
 * neighbours. */
SIMD_FUNCTION void weighted_sum_visible(uint32_t height, const struct interval *visible,
                                        const struct weighted_sum *all)
{
    struct weighted_sum sum = *all;
    sum.end = visible[0].first;
    for (struct interval active = {0}; active.first < height;) {
        sum.first = sum.end;
        while (active.end < height && visible[active.end].first <= sum.first)
            active.end++;
        sum.end = visible[active.first].end;
        if (active.end < height)
            sum.end = MIN(sum.end, visible[active.end].first);
        sum.probabilities = all->probabilities + active.first;
        sum.partials = rows_from(all->partials, active.first);
        if (active.first < active.end)
            weighted_sum_add(active.end - active.first, &sum);
        while (active.first < height && visible[active.first].end <= sum.end)
            active.first++;
    }
}

SIMD_FUNCTION void segment_attend(const struct segment *segment, struct rows queries,
                                  const struct interval *visible, uint32_t count,
                                  struct rows partials)
{
    _Alignas(vec) float scores[TILE_HEIGHT][SEGMENT_KEYS];
    const void *panels[FETCH_MAX_PANELS];
    struct fetch fetch = fetch_begin(segment, visible[count - 1].end, panels);
    for (uint32_t first = 0, height; first < count; first += height) {
        height = tile_height(count - first);
        const struct interval *keys = visible + first;
        struct rows outputs = rows_from(partials, first);
        TILE_CALL(height, segment_score, segment, rows_from(queries, first), keys[height - 1].end,
                  scores, &fetch);
        for (uint32_t t = 0; t < height; t++) {
            if (segment->soft_cap != 0)
                segment_cap(scores[t], keys[t], segment->soft_cap);
            segment_softmax(scores[t], keys[t], partial_at(outputs, t), segment->head_size);
        }
        weighted_sum_visible(height, keys,
                             &(struct weighted_sum){segment, scores, outputs, .fetch = &fetch});
    }
}

SIMD_FUNCTION void segment_merge(struct partial *total, const struct partial *next,
                                 uint32_t head_size)
{
    float maximum = MAX(total->maximum, next->maximum);
    vec scales = vec_exp((vec){total->maximum - maximum, next->maximum - maximum});
    total->maximum = maximum;
    total->sum = total->sum * scales[0] + next->sum * scales[1];
    for (uint32_t i = 0; i < head_size; i += LANES) {
        vec scaled = vec_load(next->values + i) * scales[1];
        vec_store(total->values + i,
                  vec_fma(vec_load(total->values + i), vec_splat(scales[0]), scaled));
    }
}
