/* Loops that do one thing only, so that their time is the least that any kernel can take over it.
 */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    PROBE_STREAMS = 4, /* one alone leaves a core with too few requests in flight */
    PROBE_LEAD_BYTES = 2048,
};

SIMD_FUNCTION float probe_read(const char *bytes, size_t size)
{
    size_t stream_bytes = size / PROBE_STREAMS;
    vec_bits seen = {0};
    for (size_t line = 0; line < stream_bytes; line += CACHE_LINE_BYTES) {
        foreach (stream, PROBE_STREAMS) {
            const char *at = bytes + stream * stream_bytes + line;
            prefetch((uintptr_t)at + PROBE_LEAD_BYTES);
            foreach (i, CACHE_LINE_BYTES / sizeof(vec))
                seen |= (vec_bits)vec_load(at + i * sizeof(vec));
        }
    }
    return vec_sum((vec)seen);
}

/* A tile's worth of sums, each from its own start so that the compiler cannot merge them. */
SIMD_FUNCTION float probe_multiply(uint64_t flops)
{
    enum {
        SUMS = MAX(TILE_HEIGHT, 3) * TILE_WIDTH
    };
    vec sums[SUMS];
    foreach (i, SUMS)
        sums[i] = vec_splat((float)i);
    for (uint64_t done = 0; done < flops; done += 2 * SUMS * LANES) {
        foreach (i, SUMS)
            sums[i] = vec_fma(sums[i], vec_splat(0.75F), vec_splat(0.1F));
    }
    vec total = {0};
    foreach (i, SUMS)
        total += sums[i];
    return vec_sum(total);
}
