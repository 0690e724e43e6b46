/* An arena: many allocations with one lifetime, freed together.
 * Failure is remembered, so a constructor can allocate everything and check `failed` once. */
#pragma once

#include <troupe.h>

struct arena {
    const troupe_allocator *allocator; /* the only field to set before use */
    struct arena_chunk *chunks;
    char *next;
    size_t room;
    size_t total_bytes; /* taken from the allocator so far */
    bool failed;
};

/* Zeroed and aligned for any type; NULL on failure. */
void *arena_new(struct arena *arena, size_t count, size_t size);
/* A copy with a NUL after it; NULL on failure. */
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
/* Leaves the arena empty and usable. The arena may live in its own memory. */
void arena_free(struct arena *arena);
