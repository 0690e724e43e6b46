/* Each change to a node re-sorts that node among its siblings, and then its parent. */
#include "actors/scheduler/policy/fair_queue.h"

#include "runtime/integer.h"

/* ---- Finding nodes ---- */

bool fair_node_table_init(struct fair_node_table *table, struct arena *arena, uint32_t max_members)
{
    size_t count = 2 * (size_t)max_members; /* a tenant and a flow for each */
    return count_table_init(&table->nodes, arena, count, sizeof(struct fair_node));
}

static struct fair_node *node_ref(struct fair_node_table *table, struct fair_node *parent,
                                  uint64_t id)
{
    struct fair_node *node = (struct fair_node *)count_table_add(&table->nodes, id, parent, 1);
    if (node->entry.count == 1) {
        node->parent = parent;
        node->is_ordered_by_running = !parent->parent;
    }
    return node;
}

static void node_unref(struct fair_node_table *table, struct fair_node *node)
{
    count_table_subtract(&table->nodes, node->entry.id, node->parent, 1);
}

struct fair_node *fair_queue_join(struct fair_node_table *table, struct fair_node *root,
                                  struct owner owner)
{
    return node_ref(table, node_ref(table, root, owner.tenant), owner.flow);
}

void fair_queue_leave(struct fair_node_table *table, struct fair_node *flow)
{
    struct fair_node *tenant = flow->parent;
    node_unref(table, flow);
    node_unref(table, tenant);
}

/* ---- Their order ---- */

static bool is_flow(const struct fair_node *node)
{
    return node->parent && node->parent->parent;
}

static struct fair_entry *first_entry(const struct fair_node *node)
{
    if (!node->waiting.first)
        return NULL;
    return is_flow(node) ? OWNER_OF(node->waiting.first, struct fair_entry, node)
                         : fair_node_first_child(node)->first;
}

static struct heap_key key_of(const struct fair_node *node)
{
    const struct fair_entry *first = node->first;
    int64_t virtual_arrival_ns = is_flow(node)
                                     ? first->virtual_arrival_ns
                                     : fair_node_virtual_arrival_ns(fair_node_first_child(node));
    if (!is_flow(node) || !first->was_admitted)
        virtual_arrival_ns = MAX(virtual_arrival_ns, node->last_turn_ns + first->delay_ns);
    /* The heap orders by load (`tier`), then by virtual arrival, then by serial number (`minor`).
     */
    return (struct heap_key){virtual_arrival_ns, first->node.key.minor,
                             .tier = fair_node_load(node)};
}

static void node_reorder(struct fair_node *node)
{
    for (; node->parent; node = node->parent) {
        if (node->first)
            heap_remove(&node->parent->waiting, &node->in_parent);
        node->first = first_entry(node);
        if (node->first) {
            node->in_parent.key = key_of(node);
            heap_insert(&node->parent->waiting, &node->in_parent);
        }
    }
    node->first = first_entry(node);
}

void fair_queue_add(struct fair_node *flow, struct fair_entry *entry)
{
    heap_insert(&flow->waiting, &entry->node);
    node_reorder(flow);
}

void fair_queue_remove(struct fair_node *flow, struct fair_entry *entry)
{
    heap_remove(&flow->waiting, &entry->node);
    node_reorder(flow);
}

void fair_node_count_running(struct fair_node *flow, int change)
{
    flow->running += change;
    flow->parent->running += change;
    node_reorder(flow);
}

void fair_node_order_by_running(struct fair_node *flow)
{
    flow->is_ordered_by_running = true;
    node_reorder(flow);
}

void fair_node_take_turn(struct fair_node *node, uint64_t now_ns)
{
    node->last_turn_ns = (int64_t)now_ns;
    node_reorder(node);
}
