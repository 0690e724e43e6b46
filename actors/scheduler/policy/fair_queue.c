/* Each change to a share re-sorts that share among its siblings, and then its parent. */
#include "actors/scheduler/policy/fair_queue.h"

#include "runtime/integer.h"

/* ---- Finding shares ---- */

bool share_table_init(struct share_table *table, struct arena *arena, uint32_t max_members)
{
    size_t count = 2 * (size_t)max_members; /* a tenant and a flow for each */
    struct share *shares = arena_new(arena, count, sizeof *shares);
    *table = (struct share_table){arena_new(arena, max_members, sizeof *table->buckets),
                                  .bucket_count = max_members};
    if (arena->failed)
        return false;
    while (count-- > 0) {
        shares[count].next = table->free;
        table->free = &shares[count];
    }
    return true;
}

/* The pointer that leads to the share. That pointer is NULL if there is no such share. */
static struct share **link_find(const struct share_table *table, const struct share *parent,
                                uint64_t id)
{
    struct share **link = &table->buckets[id % table->bucket_count];
    while (*link && ((*link)->id != id || (*link)->parent != parent))
        link = &(*link)->next;
    return link;
}

static struct share *share_ref(struct share_table *table, struct share *parent, uint64_t id)
{
    struct share **link = link_find(table, parent, id);
    if (!*link) {
        *link = table->free;
        table->free = table->free->next;
        **link = (struct share){parent, .counts_load = !parent->parent, .id = id};
    }
    (*link)->references++;
    return *link;
}

static void share_unref(struct share_table *table, struct share *share)
{
    if (--share->references > 0)
        return;
    *link_find(table, share->parent, share->id) = share->next;
    share->next = table->free;
    table->free = share;
}

struct share *share_join(struct share_table *table, struct share *root, struct owner owner)
{
    return share_ref(table, share_ref(table, root, owner.tenant), owner.flow);
}

void share_leave(struct share_table *table, struct share *flow)
{
    struct share *tenant = flow->parent;
    share_unref(table, flow);
    share_unref(table, tenant);
}

/* ---- Their order ---- */

static bool is_flow(const struct share *share)
{
    return share->parent && share->parent->parent;
}

static struct fair_entry *first_entry(const struct share *share)
{
    if (!share->waiting.first)
        return NULL;
    return is_flow(share) ? OWNER_OF(share->waiting.first, struct fair_entry, node)
                          : share_first_child(share)->first;
}

static struct heap_key key_of(const struct share *share)
{
    const struct fair_entry *first = share->first;
    int64_t due_ns = is_flow(share) ? first->due_ns : share_due_ns(share_first_child(share));
    if (!is_flow(share) || !first->is_resuming)
        due_ns = MAX(due_ns, share->turn_ns + first->delay_ns);
    return (struct heap_key){due_ns, first->node.key.minor, .tier = share_load(share)};
}

static void share_reorder(struct share *share)
{
    for (; share->parent; share = share->parent) {
        if (share->first)
            heap_remove(&share->parent->waiting, &share->node);
        share->first = first_entry(share);
        if (share->first) {
            share->node.key = key_of(share);
            heap_insert(&share->parent->waiting, &share->node);
        }
    }
    share->first = first_entry(share);
}

void fair_queue_add(struct share *flow, struct fair_entry *entry)
{
    heap_insert(&flow->waiting, &entry->node);
    share_reorder(flow);
}

void fair_queue_remove(struct share *flow, struct fair_entry *entry)
{
    heap_remove(&flow->waiting, &entry->node);
    share_reorder(flow);
}

void share_count_running(struct share *flow, int change)
{
    flow->running += change;
    flow->parent->running += change;
    share_reorder(flow);
}

void share_count_load(struct share *flow)
{
    flow->counts_load = true;
    share_reorder(flow);
}

void share_take_turn(struct share *share, uint64_t now_ns)
{
    share->turn_ns = (int64_t)now_ns;
    share_reorder(share);
}
