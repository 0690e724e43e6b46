/* Bump allocation from chunks that grow with the arena. */
#include "runtime/arena.h"

#include <stdalign.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

#ifdef __SANITIZE_ADDRESS__
/* One chunk for each allocation, so that AddressSanitizer sees every overrun. */
#define CHUNK_MIN_BYTES 0
#define CHUNK_MAX_BYTES 0
#else
#define CHUNK_MIN_BYTES 1024
#define CHUNK_MAX_BYTES (1 << 20)
#endif

struct arena_chunk {
    struct arena_chunk *next;
    alignas(max_align_t) char bytes[];
};

static char *chunk_add(struct arena *arena, size_t size)
{
    struct arena_chunk *chunk = allocator_resize(arena->allocator, NULL, sizeof *chunk + size, 1);
    if (!chunk) {
        arena->failed = true;
        return NULL;
    }
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    arena->total_bytes += size;
    return chunk->bytes;
}

static char *bytes_take(struct arena *arena, size_t size)
{
    size_t padded = round_up(MAX(size, 1), alignof(max_align_t));
    if (padded > arena->room) {
        size_t chunk_size = MIN(arena->total_bytes + CHUNK_MIN_BYTES, CHUNK_MAX_BYTES);
        if (padded > chunk_size / 2)
            return chunk_add(arena, size);
        char *chunk = chunk_add(arena, chunk_size);
        if (!chunk)
            return NULL;
        arena->next = chunk;
        arena->room = chunk_size;
    }
    arena->next += padded;
    arena->room -= padded;
    return arena->next - padded;
}

void *arena_new(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > PTRDIFF_MAX) {
        arena->failed = true;
        return NULL;
    }
    char *bytes = bytes_take(arena, total);
    return bytes ? memset(bytes, 0, total) : NULL;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    char *copy = arena_new(arena, size == SIZE_MAX ? size : size + 1, 1);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

void arena_free(struct arena *arena)
{
    /* Copied first, as the arena and its allocator may both live in a chunk. */
    struct arena_chunk *chunk = arena->chunks;
    if (!chunk) {
        arena->failed = false;
        return;
    }
    troupe_allocator allocator = *arena->allocator;
    *arena = (struct arena){.allocator = arena->allocator};
    while (chunk) {
        struct arena_chunk *next = chunk->next;
        allocator_free(&allocator, chunk);
        chunk = next;
    }
}
