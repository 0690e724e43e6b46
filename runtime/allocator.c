/* Adds overflow checks and alignment to a host's realloc and free. */
#include "runtime/allocator.h"

#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE_BYTES = 64,
};

static void *system_reallocate(void *context, void *pointer, size_t size)
{
    (void)context;
    return realloc(pointer, size);
}

static void system_release(void *context, void *pointer)
{
    (void)context;
    free(pointer);
}

const troupe_allocator allocator_system = {system_reallocate, system_release, NULL};

static bool bytes_for(size_t count, size_t size, size_t *bytes)
{
    return !__builtin_mul_overflow(count, size, bytes) && *bytes <= PTRDIFF_MAX;
}

void *allocator_resize(const troupe_allocator *allocator, void *pointer, size_t count, size_t size)
{
    size_t bytes;
    if (!bytes_for(count, size, &bytes))
        return NULL;
    return allocator->reallocate(allocator->context, pointer, bytes ? bytes : 1);
}

void *allocator_new(const troupe_allocator *allocator, size_t count, size_t size)
{
    void *pointer = allocator_resize(allocator, NULL, count, size);
    return pointer ? memset(pointer, 0, count * size) : NULL;
}

void allocator_free(const troupe_allocator *allocator, void *pointer)
{
    if (pointer)
        allocator->release(allocator->context, pointer);
}

/* The byte before an aligned block holds its offset from the start of the allocation. */
void *allocator_new_aligned(const troupe_allocator *allocator, size_t count, size_t size)
{
    size_t bytes;
    if (!bytes_for(count, size, &bytes))
        return NULL;
    uint8_t *start = allocator_resize(allocator, NULL, bytes + CACHE_LINE_BYTES, 1);
    if (!start)
        return NULL;
    size_t offset = CACHE_LINE_BYTES - (uintptr_t)start % CACHE_LINE_BYTES;
    start[offset - 1] = (uint8_t)offset;
    return start + offset;
}

void allocator_free_aligned(const troupe_allocator *allocator, void *pointer)
{
    uint8_t *aligned = pointer;
    if (aligned)
        allocator_free(allocator, aligned - aligned[-1]);
}
