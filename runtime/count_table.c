/* A chained hash table over a fixed array of entries. */
#include "runtime/count_table.h"

#include <string.h>

bool count_table_init(struct count_table *table, struct arena *arena, size_t capacity,
                      size_t entry_bytes)
{
    char *entries = arena_new(arena, capacity, entry_bytes);
    *table = (struct count_table){arena_new(arena, capacity, sizeof *table->buckets),
                                  .bucket_count = capacity, .entry_bytes = entry_bytes};
    if (arena->failed)
        return false;
    while (capacity-- > 0) {
        struct count_entry *entry = (void *)(entries + capacity * entry_bytes);
        entry->next = table->free;
        table->free = entry;
    }
    return true;
}

/* The pointer that leads to the entry. That pointer is NULL if the count is 0. */
static struct count_entry **pointer_find(const struct count_table *table, uint64_t id,
                                         const void *scope)
{
    uint64_t hash = id + (uintptr_t)scope / sizeof(void *);
    struct count_entry **pointer = &table->buckets[hash % table->bucket_count];
    while (*pointer && ((*pointer)->id != id || (*pointer)->scope != scope))
        pointer = &(*pointer)->next;
    return pointer;
}

size_t count_table_get(const struct count_table *table, uint64_t id, const void *scope)
{
    const struct count_entry *entry = *pointer_find(table, id, scope);
    return entry ? entry->count : 0;
}

struct count_entry *count_table_add(struct count_table *table, uint64_t id, const void *scope,
                                    size_t amount)
{
    struct count_entry **pointer = pointer_find(table, id, scope);
    if (!*pointer) {
        *pointer = table->free;
        table->free = table->free->next;
        memset(*pointer, 0, table->entry_bytes);
        **pointer = (struct count_entry){.id = id, .scope = scope};
    }
    (*pointer)->count += amount;
    return *pointer;
}

bool count_table_subtract(struct count_table *table, uint64_t id, const void *scope, size_t amount)
{
    struct count_entry **pointer = pointer_find(table, id, scope);
    struct count_entry *entry = *pointer;
    entry->count -= amount; /* NOLINT(clang-analyzer-core.NullDereference) */
    if (entry->count > 0)
        return false;
    *pointer = entry->next;
    entry->next = table->free;
    table->free = entry;
    return true;
}
