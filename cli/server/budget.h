/* The memory of everything in flight, under one limit. Each holder has a charge, which it sets to
 * what it holds. Nothing is reserved ahead and nothing waits: when the sum passes the limit,
 * holders are evicted until it fits, from the API key that holds the most. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define STALLED_S 1.0 /* without progress, after which a client is the first to give way */

struct charge {
    LIST_ENTRY(charge) link;
    struct budget *budget;
    void (*evict)(void *holder); /* must free the memory, now or soon */
    void *holder;
    uint32_t key;
    size_t bytes;
    bool is_leaving;

    /* The holder sets these two, which say who gives way first. */
    double stalled_s; /* since when it has waited for its client, or 0 */
    bool has_output;  /* which an eviction would waste */
};

struct budget {
    size_t limit;
    size_t used;
    size_t leaving;    /* of that, what is about to be freed */
    size_t *key_bytes; /* apart from what is leaving */
    uint32_t key_count;
    uint64_t evictions;
    LIST_HEAD(, charge) charges;
};

void budget_init(struct budget *budget, size_t limit, uint32_t key_count);
void budget_free(struct budget *budget);
/* Evicts until the rest fits. That may free any holder, so the caller must have none in hand. */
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
/* Says that its memory will soon be freed, so evicting it would gain nothing. */
void charge_leave(struct charge *charge);
void charge_close(struct charge *charge);
