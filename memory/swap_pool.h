/* Host blocks for swapped-out sequences. Each sequence's blocks form a chain, so its first block
 * and their count are all that its owner has to keep. */
#pragma once

#include "runtime/arena.h"

struct swap_pool {
    uint32_t *next; /* for each block, the one after it in its chain or among the free */
    uint32_t first_free;
    uint32_t total;
    uint32_t held;
};

bool swap_pool_init(struct swap_pool *pool, struct arena *arena, uint32_t total);

/* The first block of a new chain; there must be `count` free. */
uint32_t swap_pool_allocate(struct swap_pool *pool, uint32_t count);
void swap_pool_free(struct swap_pool *pool, uint32_t first, uint32_t count);
/* Gives back every chain. */
void swap_pool_reset(struct swap_pool *pool);
