/* Loops that only read or only multiply, so their rates bound those of any kernel. */
#pragma once

#include "kernels/cpu/simd/vector.h"

SIMD_FUNCTION float probe_read(const char *bytes, size_t size)
{
    vec_bits seen = {0};
    for (const char *page = bytes; page < bytes + size; page += PAGE_BYTES) {
        prefetch_pages((uintptr_t)page + PREFETCH_PAGES_DISTANCE_BYTES, PAGE_BYTES);
        for (const char *line = page; line < page + PAGE_BYTES; line += CACHE_LINE_BYTES) {
            prefetch((uintptr_t)line + PREFETCH_DISTANCE_BYTES);
            foreach (i, CACHE_LINE_BYTES / sizeof(vec))
                seen |= (vec_bits)vec_load(line + i * sizeof(vec));
        }
    }
    return vec_sum((vec)seen);
}

/* A tile's worth of sums, each from its own start so that the compiler cannot merge them. */
SIMD_FUNCTION float probe_multiply(uint64_t flops)
{
    enum {
        SUMS = MAX(TILE_HEIGHT, 3) * TILE_WIDTH,
        ITERATION_FLOPS = 2 * SUMS * LANES * SIMD_LANE_PRODUCTS,
    };
    vec sums[SUMS];
    foreach (i, SUMS)
        sums[i] = vec_splat((float)i);
    for (uint64_t done = 0; done < flops; done += ITERATION_FLOPS) {
        foreach (i, SUMS)
            sums[i] = vec_multiply_add(true, sums[i], vec_splat(0.75F), vec_splat(0.1F));
    }
    vec total = {0};
    foreach (i, SUMS)
        total += sums[i];
    return vec_sum(total);
}
