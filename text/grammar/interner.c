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
    return (struct interner){.keys.allocator = allocator, .entries.allocator = allocator};
}

void interner_free(struct interner *interner)
{
    allocator_free(interner->keys.allocator, interner->cells);
    arena_free(&interner->keys);
    buffer_free(&interner->entries);
}

size_t interner_bytes(const struct interner *interner)
{
    return interner->keys.total_bytes + interner->entries.capacity +
           interner->cell_count * sizeof *interner->cells;
}

/* The one that holds the key, or else the empty one where it belongs. */
static uint32_t *cell_find(const struct interner *interner, const void *key, size_t size)
{
    for (uint64_t at = XXH3_64bits(key, size);; at++) {
        uint32_t *cell = &interner->cells[at & (interner->cell_count - 1)];
        if (*cell == 0)
            return cell;
        const struct interned *held = interner_entry(interner, *cell - 1);
        if (held->size == size && memcmp(held->key, key, size) == 0)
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
        const struct interned *held = interner_entry(interner, number);
        *cell_find(interner, held->key, held->size) = number + 1;
    }
    return true;
}

bool interner_add(struct interner *interner, const void *key, size_t size, uint32_t *number)
{
    if (2 * interner->count >= interner->cell_count && !cells_grow(interner))
        return false;
    uint32_t *cell = cell_find(interner, key, size);
    if (*cell == 0) {
        void *copy = arena_new(&interner->keys, size, 1);
        struct interned entry = {copy, (uint32_t)size, 0};
        if (!copy || !buffer_append(&interner->entries, &entry, sizeof entry))
            return false;
        memcpy(copy, key, size);
        *cell = ++interner->count;
    }
    *number = *cell - 1;
    return true;
}
