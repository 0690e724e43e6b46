/* An allocator that knows how many bytes are live, and the most that ever were. For one thread. */
#pragma once

#include <malloc.h>
#include <stdlib.h>
#include <troupe.h>

struct measured_allocator {
    troupe_allocator allocator;
    size_t bytes;
    size_t peak_bytes;
};

static inline void *measured_reallocate(void *context, void *pointer, size_t size)
{
    struct measured_allocator *measured = context;
    size_t before = malloc_usable_size(pointer);
    void *moved = realloc(pointer, size);
    if (moved)
        measured->bytes += malloc_usable_size(moved) - before;
    if (measured->bytes > measured->peak_bytes)
        measured->peak_bytes = measured->bytes;
    return moved;
}

static inline void measured_release(void *context, void *pointer)
{
    ((struct measured_allocator *)context)->bytes -= malloc_usable_size(pointer);
    free(pointer);
}

static inline void measured_allocator_init(struct measured_allocator *measured)
{
    *measured =
        (struct measured_allocator){.allocator = {measured_reallocate, measured_release, measured}};
}
