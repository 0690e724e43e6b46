/* Numbers each distinct key, from 0. A key's size is a multiple of 8 bytes. */
#pragma once

#include "runtime/buffer.h"

struct interner {
    struct buffer keys;
    struct buffer ends; /* of each key, as uint32_t */
    uint32_t *cells;    /* a number plus 1, or 0 */
    uint32_t cell_count;
    uint32_t count;
};

struct interner interner_empty(const troupe_allocator *allocator);
void interner_free(struct interner *interner);

/* False if memory ran out. A new key gets the number that was `count`. */
bool interner_add(struct interner *interner, const void *key, size_t size, uint32_t *number);
/* It lasts until the next key is added. */
const void *interner_key(const struct interner *interner, uint32_t number, size_t *size);
size_t interner_bytes(const struct interner *interner);
