/* A hash table with open addressing, at most half full. */
#include "text/grammar/interner.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    FIRST_SLOTS = 64,
};

struct interner interner_empty(const troupe_allocator *allocator)
{
    return (struct interner){.keys.allocator = allocator, .entries.allocator = allocator};
}

void interner_free(struct interner *interner)
{
    allocator_free(interner->keys.allocator, interner->slots);
    arena_free(&interner->keys);
    buffer_free(&interner->entries);
}

size_t interner_bytes(const struct interner *interner)
{
    return interner->keys.total_bytes + interner->entries.capacity +
           interner->slot_count * sizeof *interner->slots;
}

/* The slot that holds the key, or else the empty slot where it belongs. */
static uint32_t *slot_find(const struct interner *interner, const void *key, size_t size)
{
    for (uint64_t at = XXH3_64bits(key, size);; at++) {
        uint32_t *slot = &interner->slots[at & (interner->slot_count - 1)];
        if (*slot == 0)
            return slot;
        const struct interned *held = interner_entry(interner, *slot - 1);
        if (held->size == size && memcmp(held->key, key, size) == 0)
            return slot;
    }
}

static bool slots_grow(struct interner *interner)
{
    uint32_t count = MAX(2 * interner->slot_count, FIRST_SLOTS);
    uint32_t *slots = allocator_new(interner->keys.allocator, count, sizeof *slots);
    if (!slots)
        return false;
    allocator_free(interner->keys.allocator, interner->slots);
    interner->slots = slots;
    interner->slot_count = count;
    for (uint32_t number = 0; number < interner->count; number++) {
        const struct interned *held = interner_entry(interner, number);
        *slot_find(interner, held->key, held->size) = number + 1;
    }
    return true;
}

bool interner_add(struct interner *interner, const void *key, size_t size, uint32_t *number)
{
    if (2 * interner->count >= interner->slot_count && !slots_grow(interner))
        return false;
    uint32_t *slot = slot_find(interner, key, size);
    if (*slot == 0) {
        void *copy = arena_new(&interner->keys, size, 1);
        struct interned entry = {copy, (uint32_t)size, 0};
        if (!copy || !buffer_append(&interner->entries, &entry, sizeof entry))
            return false;
        memcpy(copy, key, size);
        *slot = ++interner->count;
    }
    *number = *slot - 1;
    return true;
}
