/* A count for each pair of a tenant and a subject, where a subject is any address. Only counts
 * above 0 take room. Nothing here allocates after tenant_counts_init. */
#pragma once

#include "runtime/arena.h"

struct tenant_count {
    uint64_t tenant;
    const void *subject;
    size_t count;
    struct tenant_count *next; /* in its bucket, or among the free */
};

struct tenant_counts {
    struct tenant_count **buckets;
    size_t bucket_count;
    struct tenant_count *free;
};

/* At most `capacity` counts may be above 0 at once. */
bool tenant_counts_init(struct tenant_counts *counts, struct arena *arena, size_t capacity);
size_t tenant_counts_get(const struct tenant_counts *counts, uint64_t tenant, const void *subject);
/* True if the count was 0. */
bool tenant_counts_add(struct tenant_counts *counts, uint64_t tenant, const void *subject,
                       size_t amount);
/* The count must be at least `amount`, which is above 0. True if it is now 0. */
bool tenant_counts_subtract(struct tenant_counts *counts, uint64_t tenant, const void *subject,
                            size_t amount);
