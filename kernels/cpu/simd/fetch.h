/* Prefetches a segment's panels in the order in which attention reads them, and at its pace: keys,
 * values, and then the first keys of the next segment. Prefetching stays a few panels ahead, so
 * loads overlap the arithmetic, and the data is still in L1 when it is read. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    FETCH_DISTANCE_PANELS = 4, /* the most that a tile of scores reads side by side */
    FETCH_MAX_PANELS = 2 * SEGMENT_PANELS,
};

struct fetch {
    uintptr_t at; /* in the panel that is under way */
    uintptr_t end;
    const void *const *panel; /* the next panel */
    const void *const *panels_end;
    size_t panel_bytes;
};

/* `panels` is room for the list. */
SIMD_INLINE struct fetch fetch_begin(const struct segment *segment, uint32_t keys,
                                     const void **panels)
{
    size_t panel_bytes = sizeof(float) * PANEL_KEYS * segment->head_size;
    const void **listed = panels;
    for (uint32_t i = FETCH_DISTANCE_PANELS; i * PANEL_KEYS < keys; i++)
        *listed++ = segment->keys[i];
    for (uint32_t i = 0; i * PANEL_KEYS < keys; i++)
        *listed++ = segment->values[i];
    for (uint32_t i = 0; i < segment->upcoming_count; i++) {
        if (i < FETCH_DISTANCE_PANELS)
            *listed++ = segment->upcoming[i];
        prefetch_pages((uintptr_t)segment->upcoming[i], 2 * panel_bytes);
    }
    return (struct fetch){.panel = panels, .panels_end = listed, .panel_bytes = panel_bytes};
}

SIMD_INLINE void fetch_advance(struct fetch *fetch, uint32_t lines)
{
    if (fetch->at >= fetch->end) {
        if (fetch->panel == fetch->panels_end)
            return;
        fetch->at = (uintptr_t)*fetch->panel++;
        fetch->end = fetch->at + fetch->panel_bytes;
    }
    foreach (line, lines)
        prefetch(fetch->at + line * CACHE_LINE_BYTES);
    fetch->at += lines * CACHE_LINE_BYTES;
}
