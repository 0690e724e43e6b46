/* A count for each pair of an id and a scope, where a scope is any address. Only counts above 0
 * take room. Nothing here allocates after count_table_init. */
#pragma once

#include "runtime/arena.h"

/* It may be the first member of a larger struct, which then lasts while the count is above 0. */
struct count_entry {
    uint64_t id;
    const void *scope;
    size_t count;
    struct count_entry *next; /* in its bucket, or among the free */
};

struct count_table {
    struct count_entry **buckets;
    size_t bucket_count;
    size_t entry_bytes;
    struct count_entry *free;
};

/* At most `capacity` counts may be above 0 at once. */
bool count_table_init(struct count_table *table, struct arena *arena, size_t capacity,
                      size_t entry_bytes);
size_t count_table_get(const struct count_table *table, uint64_t id, const void *scope);
/* `amount` is above 0. If the count was 0, the rest of the entry's struct is zeroed. */
struct count_entry *count_table_add(struct count_table *table, uint64_t id, const void *scope,
                                    size_t amount);
/* The count must be at least `amount`, which is above 0. True if it is now 0. */
bool count_table_subtract(struct count_table *table, uint64_t id, const void *scope, size_t amount);
