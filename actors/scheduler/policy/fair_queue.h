/* A queue that is fair between tenants, and between the flows of each tenant. A flow is one
 * request, or one list of prompts. The queue is a tree in which each node is a share:
 *
 *   root -> tenants -> flows -> entries
 *
 * At each level the share with the fewest running entries goes first, and among equals the one that
 * is due first. A share that has just had its turn is due after those that were already waiting.
 * The entries of a flow keep their order. Nothing here allocates after share_table_init. */
#pragma once

#include "actors/messages/request.h"
#include "actors/scheduler/policy/token_demand.h"
#include "runtime/heap.h"

struct fair_entry {
    struct heap_node node; /* key.minor is its serial number */
    int64_t due_ns;        /* its arrival, plus delay_ns */
    int64_t delay_ns;      /* how much later it counts as arriving; may be negative */
    bool is_resuming;      /* it was admitted before, so it does not wait for its flow's turn */
};

/* A root is ready when zeroed. */
struct share {
    struct share *parent; /* NULL for a root */
    struct heap waiting;  /* of entries for a flow, and otherwise of shares */
    struct heap_node node;
    struct fair_entry *first; /* if NULL, the share is not in its parent's heap */
    int64_t turn_ns;          /* when it last had a turn */
    uint32_t running;
    bool counts_load; /* `running` affects its order; always true of a tenant */

    /* Only the scheduler uses these. */
    uint64_t sequences_added;
    struct token_demand demand;
    int64_t prefill_turn_ns;

    /* Only the share table uses these. */
    uint64_t id;
    uint32_t references;
    struct share *next; /* in its bucket, or among the free */
};

/* The shares of any number of queues. */
struct share_table {
    struct share **buckets;
    uint32_t bucket_count;
    struct share *free;
};

/* At most `max_members` may have joined at once. */
bool share_table_init(struct share_table *table, struct arena *arena, uint32_t max_members);
/* Returns the owner's flow under this root. The flow lasts until all that joined it have left. */
struct share *share_join(struct share_table *table, struct share *root, struct owner owner);
void share_leave(struct share_table *table, struct share *flow);

void fair_queue_add(struct share *flow, struct fair_entry *entry);
void fair_queue_remove(struct share *flow, struct fair_entry *entry);

/* These change the order. */
void share_count_running(struct share *flow, int change);
void share_count_load(struct share *flow);
void share_take_turn(struct share *share, uint64_t now_ns);

static inline uint32_t share_load(const struct share *share)
{
    return share->counts_load ? share->running : 0;
}

/* When the share's first entry is due, which may be after the entry's own due_ns. */
static inline int64_t share_due_ns(const struct share *share)
{
    return share->node.key.major;
}

static inline struct share *share_first_child(const struct share *share)
{
    return share->waiting.first ? OWNER_OF(share->waiting.first, struct share, node) : NULL;
}
