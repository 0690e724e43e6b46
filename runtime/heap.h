/* An intrusive priority queue. Any node can be removed in amortised logarithmic time. It allocates
 * nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Ordered by `tier`, then by `major`, then by `minor`. */
struct heap_key {
    int64_t major;
    uint64_t minor;
    uint32_t tier;
};

struct heap_node {
    struct heap_key key;
    struct heap_node *child;
    struct heap_node *next;
    struct heap_node *previous; /* the parent, for a first child */
};

/* Empty when zeroed. */
struct heap {
    struct heap_node *first;
    size_t count;
};

static inline bool heap_key_less(struct heap_key a, struct heap_key b)
{
    if (a.tier != b.tier)
        return a.tier < b.tier;
    return a.major != b.major ? a.major < b.major : a.minor < b.minor;
}

void heap_insert(struct heap *heap, struct heap_node *node);
void heap_remove(struct heap *heap, struct heap_node *node);
/* Iterates over every node, in no particular order. Start at heap->first; NULL follows the last. */
struct heap_node *heap_next(const struct heap *heap, const struct heap_node *node);
