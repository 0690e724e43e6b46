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
static struct tenant_count **link_find(const struct tenant_counts *counts, uint64_t tenant,
                                       const void *subject)
{
    uint64_t hash = tenant + (uintptr_t)subject / sizeof(void *);
    struct tenant_count **link = &counts->buckets[hash % counts->bucket_count];
    while (*link && ((*link)->tenant != tenant || (*link)->subject != subject))
        link = &(*link)->next;
    return link;
}

size_t tenant_counts_get(const struct tenant_counts *counts, uint64_t tenant, const void *subject)
{
    const struct tenant_count *entry = *link_find(counts, tenant, subject);
    return entry ? entry->count : 0;
}

bool tenant_counts_add(struct tenant_counts *counts, uint64_t tenant, const void *subject,
                       size_t amount)
{
    struct tenant_count **link = link_find(counts, tenant, subject);
    bool is_new = !*link;
    if (is_new) {
        *link = counts->free;
        counts->free = counts->free->next;
        **link = (struct tenant_count){.tenant = tenant, .subject = subject};
    }
    (*link)->count += amount;
    return is_new;
}

bool tenant_counts_subtract(struct tenant_counts *counts, uint64_t tenant, const void *subject,
                            size_t amount)
{
    struct tenant_count **link = link_find(counts, tenant, subject);
    struct tenant_count *entry = *link;
    entry->count -= amount; /* NOLINT(clang-analyzer-core.NullDereference) */
    if (entry->count > 0)
        return false;
    *link = entry->next;
    entry->next = counts->free;
    counts->free = entry;
    return true;
}
