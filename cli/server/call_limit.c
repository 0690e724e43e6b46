/* Counts a thread's live blocks by their usable sizes. */
#include "cli/server/call_limit.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/param.h>

static _Thread_local struct call_limit {
    bool is_active;
    size_t max_bytes;
    size_t held_bytes;
    size_t wanted_bytes;
} limit;

static size_t held_without(void *pointer)
{
    return limit.held_bytes - MIN(malloc_usable_size(pointer), limit.held_bytes);
}

static void *limited_reallocate(void *context, void *pointer, size_t size)
{
    (void)context;
    if (!limit.is_active)
        return realloc(pointer, size);
    size_t others = held_without(pointer);
    if (others + size > limit.max_bytes) {
        limit.wanted_bytes = limit.wanted_bytes ? limit.wanted_bytes : others + size;
        return NULL;
    }
    void *resized = realloc(pointer, size);
    if (resized)
        limit.held_bytes = others + malloc_usable_size(resized);
    return resized;
}

static void limited_release(void *context, void *pointer)
{
    (void)context;
    if (limit.is_active)
        limit.held_bytes = held_without(pointer);
    free(pointer);
}

const troupe_allocator call_limit_allocator = {limited_reallocate, limited_release, NULL};

void call_limit_begin(size_t bytes)
{
    limit = (struct call_limit){.is_active = true, .max_bytes = bytes};
}

size_t call_limit_end(void)
{
    limit.is_active = false;
    return limit.wanted_bytes;
}
