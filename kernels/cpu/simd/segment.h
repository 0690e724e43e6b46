/* Attention of some queries over one segment of keys.
 *
 * A score adds its head_size products in turn, and an output adds its keys' values in turn: lanes
 * hold different scores, or different outputs, and never parts of one sum. So a query gets the same
 * bits in a tile of any height. It reads no value of a key that it does not see, and drops the
 * score, so whatever lies there is harmless. */
#pragma once

#include "kernels/cpu/simd/fetch.h"

/* sums[t][c] += factors[t][i] * vectors[c][i * stride], for each i below `count` in turn. */
SIMD_INLINE void segment_accumulate(uint32_t height, uint32_t width, vec sums[][TILE_WIDTH],
                                    struct rows factors, const float *const *vectors, size_t stride,
                                    uint32_t count, struct fetch *fetch)
{
    struct fetch held = *fetch; /* in registers */
    for (size_t i = 0; i < count; i++) {
        fetch_advance(&held, divide_up(width * sizeof(vec), CACHE_LINE_BYTES));
        vec splats[TILE_HEIGHT];
        foreach (t, height)
            splats[t] = vec_splat(rows_at(factors, t)[i]);
        foreach (c, width) {
            vec vector = vec_load(vectors[c] + i * stride);
            foreach (t, height)
                sums[t][c] = vec_fma(splats[t], vector, sums[t][c]);
        }
    }
    *fetch = held;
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

/* Turns one query's scores into weights, and starts its partial. */
SIMD_INLINE void segment_weigh(float *scores, struct interval seen, struct partial *partial,
                               uint32_t head_size)
{
    uint32_t first = seen.first - seen.first % LANES;
    for (uint32_t key = first; key < seen.first; key++)
        scores[key] = -INFINITY;
    for (uint32_t key = seen.end; key % LANES; key++)
        scores[key] = -INFINITY;
    vec largest = vec_load(scores + first);
    for (uint32_t key = first + LANES; key < seen.end; key += LANES)
        largest = vec_max(largest, vec_load(scores + key));
    float maximum = vec_largest(largest);

    vec sum = {0};
    for (uint32_t key = first; key < seen.end; key += LANES) {
        vec weights = vec_exp(vec_load(scores + key) - maximum);
        vec_store(scores + key, weights);
        sum += weights;
    }
    partial->maximum = maximum;
    partial->sum = vec_sum(sum);
    for (uint32_t i = 0; i < head_size; i += LANES)
        vec_store(partial->values + i, (vec){0});
}

/* Some queries' weights for the keys from `first` to `end`, and where their sums go. */
struct segment_mix {
    const struct segment *segment;
    float (*weights)[SEGMENT_KEYS];
    struct rows partials;
    uint32_t first;
    uint32_t end;
    struct fetch *fetch;
};

/* Adds the weighted values' `width` vectors that start at `element`. */
SIMD_INLINE void segment_mix_tile(uint32_t height, uint32_t width, const struct segment_mix *mix,
                                  uint32_t element)
{
    size_t head_size = mix->segment->head_size;
    vec sums[TILE_HEIGHT][TILE_WIDTH];
    foreach (t, height) {
        foreach (c, width)
            sums[t][c] = vec_load(partial_at(mix->partials, t)->values + element + c * LANES);
    }
    for (uint32_t key = mix->first, count; key < mix->end; key += count) {
        count = MIN(mix->end - key, PANEL_KEYS - key % PANEL_KEYS);
        const float *value = mix->segment->values[key / PANEL_KEYS] + key % PANEL_KEYS * head_size;
        const float *vectors[TILE_WIDTH];
        foreach (c, width)
            vectors[c] = value + element + c * LANES;
        struct rows weights = {(float *)mix->weights + key, SEGMENT_KEYS};
        segment_accumulate(height, width, sums, weights, vectors, head_size, count, mix->fetch);
    }
    foreach (t, height) {
        foreach (c, width)
            vec_store(partial_at(mix->partials, t)->values + element + c * LANES, sums[t][c]);
    }
}

SIMD_FUNCTION void segment_mix(uint32_t height, const struct segment_mix *mix)
{
    uint32_t head_size = mix->segment->head_size;
    uint32_t element = 0;
    for (; element + TILE_WIDTH * LANES <= head_size; element += TILE_WIDTH * LANES)
        TILE_CALL(height, segment_mix_tile, TILE_WIDTH, mix, element);
    for (; element < head_size; element += LANES)
        TILE_CALL(height, segment_mix_tile, 1, mix, element);
}

/* A later query starts and ends no sooner, so those that see any one key are neighbours. */
SIMD_FUNCTION void segment_mix_seen(uint32_t height, const struct interval *seen,
                                    const struct segment_mix *all)
{
    struct segment_mix mix = *all;
    mix.end = seen[0].first;
    for (struct interval seeing = {0}; seeing.first < height;) {
        mix.first = mix.end;
        while (seeing.end < height && seen[seeing.end].first <= mix.first)
            seeing.end++;
        mix.end = seen[seeing.first].end;
        if (seeing.end < height)
            mix.end = MIN(mix.end, seen[seeing.end].first);
        mix.weights = all->weights + seeing.first;
        mix.partials = rows_from(all->partials, seeing.first);
        if (seeing.first < seeing.end)
            segment_mix(seeing.end - seeing.first, &mix);
        while (seeing.first < height && seen[seeing.first].end <= mix.end)
            seeing.first++;
    }
}

SIMD_FUNCTION void segment_attend(const struct segment *segment, struct rows queries,
                                  const struct interval *seen, uint32_t count, struct rows partials)
{
    _Alignas(vec) float scores[TILE_HEIGHT][SEGMENT_KEYS];
    const void *panels[FETCH_MAX_PANELS];
    struct fetch fetch = fetch_begin(segment, seen[count - 1].end, panels);
    for (uint32_t first = 0, height; first < count; first += height) {
        height = tile_height(count - first);
        const struct interval *keys = seen + first;
        struct rows outputs = rows_from(partials, first);
        TILE_CALL(height, segment_score, segment, rows_from(queries, first), keys[height - 1].end,
                  scores, &fetch);
        for (uint32_t t = 0; t < height; t++)
            segment_weigh(scores[t], keys[t], partial_at(outputs, t), segment->head_size);
        segment_mix_seen(height, keys,
                         &(struct segment_mix){segment, scores, outputs, .fetch = &fetch});
    }
}

SIMD_FUNCTION void segment_fold(struct partial *total, const struct partial *next,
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
