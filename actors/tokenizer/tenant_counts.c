/* A chained hash table over a fixed array of entries. */
#include "actors/tokenizer/tenant_counts.h"

bool tenant_counts_init(struct tenant_counts *counts, struct arena *arena, size_t capacity)
{
    struct tenant_count *entries = arena_new(arena, capacity, sizeof *entries);
    *counts = (struct tenant_counts){arena_new(arena, capacity, sizeof *counts->buckets),
                                     .bucket_count = capacity};
    if (arena->failed)
        return false;
    while (capacity-- > 0) {
        entries[capacity].next = counts->free;
        counts->free = &entries[capacity];
    }
    return true;
}

/* The pointer that leads to the count. That pointer is NULL if the count is 0. */
static struct tenant_count **pointer_find(const struct tenant_counts *counts, uint64_t tenant,
                                          const void *subject)
{
    uint64_t hash = tenant + (uintptr_t)subject / sizeof(void *);
    struct tenant_count **pointer = &counts->buckets[hash % counts->bucket_count];
    while (*pointer && ((*pointer)->tenant != tenant || (*pointer)->subject != subject))
        pointer = &(*pointer)->next;
    return pointer;
}

size_t tenant_counts_get(const struct tenant_counts *counts, uint64_t tenant, const void *subject)
{
    const struct tenant_count *entry = *pointer_find(counts, tenant, subject);
    return entry ? entry->count : 0;
}

bool tenant_counts_add(struct tenant_counts *counts, uint64_t tenant, const void *subject,
                       size_t amount)
{
    struct tenant_count **pointer = pointer_find(counts, tenant, subject);
    bool is_new = !*pointer;
    if (is_new) {
        *pointer = counts->free;
        counts->free = counts->free->next;
        **pointer = (struct tenant_count){.tenant = tenant, .subject = subject};
    }
    (*pointer)->count += amount;
    return is_new;
}

bool tenant_counts_subtract(struct tenant_counts *counts, uint64_t tenant, const void *subject,
                            size_t amount)
{
    struct tenant_count **pointer = pointer_find(counts, tenant, subject);
    struct tenant_count *entry = *pointer;
    entry->count -= amount; /* NOLINT(clang-analyzer-core.NullDereference) */
    if (entry->count > 0)
        return false;
    *pointer = entry->next;
    entry->next = counts->free;
    counts->free = entry;
    return true;
}
