/* Numbers each distinct key, from 0. */
#pragma once

#include "runtime/arena.h"
#include "runtime/buffer.h"

struct interned {
    const void *key; /* aligned for any type; valid as long as the interner */
    uint32_t size;
    uint32_t value; /* free for the caller to use; 0 at first */
};

struct interner {
    struct arena keys;
    struct buffer entries;
    uint32_t *slots; /* a key's number plus 1, or 0 if empty */
    uint32_t slot_count;
    uint32_t count;
};

struct interner interner_empty(const troupe_allocator *allocator);
void interner_free(struct interner *interner);

/* False if memory ran out. A new key's number is the previous `count`. */
bool interner_add(struct interner *interner, const void *key, size_t size, uint32_t *number);
size_t interner_bytes(const struct interner *interner);

/* The pointer is valid until the next key is added. */
static inline struct interned *interner_entry(const struct interner *interner, uint32_t number)
{
    return (struct interned *)interner->entries.bytes + number;
}
