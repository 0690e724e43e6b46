/* Open addressing, at most half full. */
#include "text/grammar/interner.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    FIRST_CELLS = 64,
};

struct interner interner_empty(const troupe_allocator *allocator)
{
    return (struct interner){.keys.allocator = allocator, .ends.allocator = allocator};
}

void interner_free(struct interner *interner)
{
    allocator_free(interner->keys.allocator, interner->cells);
    buffer_free(&interner->keys);
    buffer_free(&interner->ends);
}

const void *interner_key(const struct interner *interner, uint32_t number, size_t *size)
{
    const uint32_t *ends = (const uint32_t *)interner->ends.bytes;
    uint32_t start = number ? ends[number - 1] : 0;
    *size = ends[number] - start;
    return interner->keys.bytes + start;
}

size_t interner_bytes(const struct interner *interner)
{
    return interner->keys.capacity + interner->ends.capacity +
           interner->cell_count * sizeof *interner->cells;
}

/* The one that holds the key, or else the empty one where it belongs. */
static uint32_t *cell_find(const struct interner *interner, const void *key, size_t size)
{
    for (uint64_t at = XXH3_64bits(key, size);; at++) {
        uint32_t *cell = &interner->cells[at & (interner->cell_count - 1)];
        if (*cell == 0)
            return cell;
        size_t held_size;
        const void *held = interner_key(interner, *cell - 1, &held_size);
        if (held_size == size && memcmp(held, key, size) == 0)
            return cell;
    }
}

static bool cells_grow(struct interner *interner)
{
    uint32_t count = MAX(2 * interner->cell_count, FIRST_CELLS);
    uint32_t *cells = allocator_new(interner->keys.allocator, count, sizeof *cells);
    if (!cells)
        return false;
    allocator_free(interner->keys.allocator, interner->cells);
    interner->cells = cells;
    interner->cell_count = count;
    for (uint32_t number = 0; number < interner->count; number++) {
        size_t size;
        const void *key = interner_key(interner, number, &size);
        *cell_find(interner, key, size) = number + 1;
    }
    return true;
}

bool interner_add(struct interner *interner, const void *key, size_t size, uint32_t *number)
{
    if (2 * interner->count >= interner->cell_count && !cells_grow(interner))
        return false;
    uint32_t *cell = cell_find(interner, key, size);
    if (*cell == 0) {
        uint32_t end = (uint32_t)(interner->keys.size + size);
        if (!buffer_append(&interner->keys, key, size) ||
            !buffer_append(&interner->ends, &end, sizeof end))
            return false;
        *cell = ++interner->count;
    }
    *number = *cell - 1;
    return true;
}
