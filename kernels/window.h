/* Which keys a token attends to, and so which blocks each KV cache must keep. */
#pragma once

#include <stdint.h>

#include "kernels/host_device.h"

#define WINDOW_WHOLE UINT32_MAX

enum {
    MAX_CACHES = 16,
};

/* A model's KV caches. Each serves some of the layers, which all have the same window and
 * heads, and a sequence has one block table in each. Blocks are all of one size, so every cache
 * draws on the same pool. A model whose layers are all alike has one cache. */
struct cache_set {
    uint32_t count;
    uint32_t windows[MAX_CACHES];
};

/* The first key that the token at `position` sees. A window includes the token's own key. */
HOST_DEVICE uint32_t window_start(uint32_t position, uint32_t window)
{
    return position < window ? 0 : position + 1 - window;
}
