/* One limit on the memory of everything in flight. Each holder of memory has a charge, which it
 * keeps equal to what it holds. Nothing is reserved ahead and nothing waits. When the sum passes
 * the limit, holders are evicted until it fits, starting with the API key that holds the most. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define STALLED_S 1.0 /* a client that makes no progress for this long is evicted first */

struct charge {
    LIST_ENTRY(charge) link;
    struct budget *budget;
    void (*evict)(void *holder); /* must free the memory, now or soon */
    void *holder;
    uint32_t key;
    size_t bytes;
    bool is_leaving;

    /* The holder sets these two fields, which decide who is evicted first. */
    double stalled_s; /* when it began to wait for its client, or 0 */
    bool has_output;  /* an eviction would waste generated output */
};

struct budget {
    size_t limit;
    size_t used;
    size_t leaving;    /* the part of `used` that is about to be freed */
    size_t *key_bytes; /* bytes by key, not counting `leaving` */
    uint32_t key_count;
    uint64_t evictions;
    LIST_HEAD(, charge) charges;
};

void budget_init(struct budget *budget, size_t limit, uint32_t key_count);
void budget_free(struct budget *budget);
/* Evicts holders until the rest fit. Any holder may be freed, so the caller must not keep a pointer
 * to one. */
void budget_enforce(struct budget *budget);

/* The most that one request may need, so that it leaves room for others. */
static inline size_t budget_request_limit(const struct budget *budget)
{
    return budget->limit / 2;
}

void charge_open(struct charge *charge, struct budget *budget, uint32_t key,
                 void (*evict)(void *holder), void *holder);
void charge_set(struct charge *charge, size_t bytes);
void charge_set_key(struct charge *charge, uint32_t key);
/* Marks the charge's memory as about to be freed, so it is not worth evicting. */
void charge_leave(struct charge *charge);
void charge_close(struct charge *charge);
