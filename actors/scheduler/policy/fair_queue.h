/* A queue that is fair between tenants, and between the flows of each tenant. A flow is one
 * request, or one list of prompts. The queue is a tree of nodes, with entries as its leaves:
 *
 *   root -> tenants -> flows -> entries
 *
 * At each level the node with the least load goes first, and among equals the one with the earliest
 * virtual arrival. A node has a turn when one of its entries is served. It then counts as arriving
 * at that moment, behind the nodes that were already waiting. The entries of a flow keep their
 * order. Nothing here allocates after fair_node_table_init. */
#pragma once

#include "actors/messages/request.h"
#include "actors/scheduler/policy/token_demand.h"
#include "runtime/count_table.h"
#include "runtime/heap.h"

struct fair_entry {
    struct heap_node node; /* key.minor is its serial number */
    /* Its arrival plus delay_ns. When a sequence gets a slot, the run queue raises this to the
     * virtual arrival of its flow. */
    int64_t virtual_arrival_ns;
    int64_t delay_ns;  /* how much later it counts as arriving; may be negative */
    bool was_admitted; /* if so, it does not wait for its flow's turn */
};

/* A root is ready when zeroed. */
struct fair_node {
    struct count_entry entry; /* its tenant's or flow's id, and how many have joined it */
    struct fair_node *parent; /* NULL for a root */
    struct heap waiting;      /* of entries for a flow, and otherwise of nodes */
    struct heap_node in_parent;
    struct fair_entry *first; /* if NULL, the node is not in its parent's heap */
    int64_t last_turn_ns;     /* 0 if it has had no turn */
    uint32_t running;
    bool is_ordered_by_running; /* true of a tenant, and of a large flow */

    /* Only the scheduler uses these. */
    uint64_t sequences_added;
    struct token_demand demand;
    int64_t last_prefill_turn_ns;
};

/* The nodes of any number of queues. */
struct fair_node_table {
    struct count_table nodes;
};

/* At most `max_members` may have joined at once. */
bool fair_node_table_init(struct fair_node_table *table, struct arena *arena, uint32_t max_members);
/* Returns the owner's flow under this root. The flow lasts until all that joined it have left. */
struct fair_node *fair_queue_join(struct fair_node_table *table, struct fair_node *root,
                                  struct owner owner);
void fair_queue_leave(struct fair_node_table *table, struct fair_node *flow);

void fair_queue_add(struct fair_node *flow, struct fair_entry *entry);
void fair_queue_remove(struct fair_node *flow, struct fair_entry *entry);

/* These change the order. */
void fair_node_count_running(struct fair_node *flow, int change);
void fair_node_order_by_running(struct fair_node *flow);
void fair_node_take_turn(struct fair_node *node, uint64_t now_ns);

/* A node's load is its number of running entries. A small flow counts as having none. */
static inline uint32_t fair_node_load(const struct fair_node *node)
{
    return node->is_ordered_by_running ? node->running : 0;
}

/* The virtual arrival of the node's first entry, or the node's last turn if that is later. */
static inline int64_t fair_node_virtual_arrival_ns(const struct fair_node *node)
{
    return node->in_parent.key.major;
}

static inline struct fair_node *fair_node_first_child(const struct fair_node *node)
{
    return node->waiting.first ? OWNER_OF(node->waiting.first, struct fair_node, in_parent) : NULL;
}
