/* The host blocks that hold swapped-out KV. A sequence's blocks form a linked list, so its owner
 * keeps only the first block and their count. */
#pragma once

#include "runtime/arena.h"

struct swap_pool {
    uint32_t *next; /* for each block, the next in its sequence or among the free */
    uint32_t first_free;
    uint32_t total;
    uint32_t held;
};

bool swap_pool_init(struct swap_pool *pool, struct arena *arena, uint32_t total);

/* Returns the first of `count` linked blocks. That many must be free. */
uint32_t swap_pool_allocate(struct swap_pool *pool, uint32_t count);
void swap_pool_free(struct swap_pool *pool, uint32_t first, uint32_t count);
/* Frees every block. */
void swap_pool_reset(struct swap_pool *pool);
