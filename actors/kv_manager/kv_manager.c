/* The KV manager actor: meets the scheduler's claims from memory/. */
#include "actors/kv_manager/kv_manager.h"

#include <string.h>

#include "runtime/stage.h"

bool kv_manager_init(struct kv_manager *manager, struct arena *arena)
{
    const struct limits *limits = &manager->setting->limits;
    manager->copies = arena_new(arena, 2 * (size_t)limits->swap_blocks, sizeof *manager->copies);
    manager->tables = arena_new(arena, limits->step.max_batch, sizeof *manager->tables);
    for (uint32_t slot = 0; !arena->failed && slot < limits->step.max_batch; slot++)
        manager->tables[slot].blocks =
            arena_new(arena, limits_table_blocks(limits), sizeof(uint32_t));
    return !arena->failed && swap_pool_init(&manager->swap, arena, limits->swap_blocks) &&
           kv_cache_init(&manager->cache, arena, limits->kv_blocks, limits->step.block_size);
}

/* Lists a copy for each block of `swap` from the `skipped`th on. */
static void copies_add(struct kv_manager *manager, const struct block_table *table,
                       struct swap swap, uint32_t skipped, bool to_swap)
{
    uint32_t swap_block = swap.first_block;
    for (uint32_t i = 0; i < kv_cache_blocks_for(&manager->cache, swap.tokens); i++) {
        if (i >= skipped)
            manager->copies[manager->copy_count++] =
                (struct plan_copy){table->blocks[i], swap_block, to_swap};
        swap_block = manager->swap.next[swap_block];
    }
}

static void swap_out(struct kv_manager *manager, struct claim *claim)
{
    uint32_t count = kv_cache_blocks_for(&manager->cache, claim->swap.tokens);
    if (count > manager->swap.total - MAX(manager->swap.held, manager->copy_count)) {
        claim->swap.tokens = 0;
        return;
    }
    claim->swap.first_block = swap_pool_take(&manager->swap, count);
    copies_add(manager, &manager->tables[claim->slot], claim->swap, 0, true);
    stat_add(&manager->setting->stats->swapped_blocks, count);
}

static void swap_discard(struct kv_manager *manager, struct swap swap)
{
    swap_pool_give_back(&manager->swap, swap.first_block,
                        kv_cache_blocks_for(&manager->cache, swap.tokens));
}

static void claim_release(struct kv_manager *manager, const struct claim *claim)
{
    struct block_table *table = &manager->tables[claim->slot];
    kv_cache_publish(&manager->cache, table, claim->history, claim->committed);
    kv_cache_release(&manager->cache, table);
}

/* A long sequence takes only the blocks that its next step can reach. */
static bool table_grow(struct kv_manager *manager, const struct claim *claim, uint32_t planned)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[claim->slot];
    uint32_t reach = planned + manager->setting->limits.step.step_tokens;
    if (!claim->is_long || claim->wanted <= reach)
        return kv_cache_grow(cache, table, claim->wanted);
    if (!kv_cache_grow(cache, table, reach))
        return false;
    manager->deferred_blocks += kv_cache_blocks_for(cache, claim->wanted) - table->count;
    return true;
}

static bool claim_grow(struct kv_manager *manager, struct claim *claim)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[claim->slot];
    kv_cache_publish(cache, table, claim->history, claim->committed);
    /* While it waited for its turn, another sequence may have computed the same prefix. */
    if (claim->planned == table->settled * cache->block_size)
        claim->planned = kv_cache_match(cache, table, claim->history, claim->reusable);
    return table_grow(manager, claim, claim->planned);
}

static bool claim_admit(struct kv_manager *manager, struct claim *claim)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[claim->slot];
    table->prefix = claim->salt;
    uint32_t matched = kv_cache_match(cache, table, claim->history, claim->reusable);
    uint32_t planned = MAX(matched, claim->swap.tokens);
    uint64_t needed = kv_cache_blocks_for(cache, claim->wanted) - table->count;
    needed += claim->may_overcommit ? 0 : manager->deferred_blocks;
    if (needed > block_pool_idle(&cache->pool) || !table_grow(manager, claim, planned)) {
        kv_cache_release(cache, table);
        return false;
    }
    copies_add(manager, table, claim->swap, table->settled, false);
    swap_discard(manager, claim->swap);
    claim->planned = planned;
    return true;
}

static bool claim_meet(struct kv_manager *manager, struct claim *claim)
{
    switch (claim->kind) {
    case CLAIM_RELEASE:
        claim_release(manager, claim);
        return true;
    case CLAIM_DISCARD:
        swap_discard(manager, claim->swap);
        return true;
    case CLAIM_GROW:
        return claim_grow(manager, claim);
    case CLAIM_ADMIT:
        return claim_admit(manager, claim);
    }
    return false;
}

/* Drafts get blocks after every other claim is met, and give them back before any is, so nobody
 * waits or is preempted for them. */
static void drafts_lend(struct kv_manager *manager, struct reservation *reservation)
{
    for (uint32_t i = 0; i < reservation->met_count; i++) {
        struct claim *claim = &reservation->claims[i];
        if (claim->kind != CLAIM_GROW || claim->drafts == 0)
            continue;
        struct block_table *table = &manager->tables[claim->slot];
        uint32_t covered = kv_cache_borrow(&manager->cache, table, claim->wanted + claim->drafts);
        claim->drafts = covered - claim->wanted;
    }
}

static void drafts_recall(struct kv_manager *manager, const struct reservation *reservation)
{
    for (uint32_t i = 0; i < reservation->claim_count; i++) {
        const struct claim *claim = &reservation->claims[i];
        if (claim->kind == CLAIM_GROW)
            kv_cache_repay(&manager->cache, &manager->tables[claim->slot], claim->planned);
    }
}

static void plan_furnish(struct kv_manager *manager, struct reservation *reservation)
{
    struct plan *plan = &reservation->step->plan;
    plan->block_count = 0;
    for (uint32_t i = 0; i < reservation->met_count; i++) {
        struct claim *claim = &reservation->claims[i];
        if (claim->kind != CLAIM_GROW && claim->kind != CLAIM_ADMIT)
            continue;
        const struct block_table *table = &manager->tables[claim->slot];
        claim->first_block = plan->block_count;
        memcpy(plan->blocks + plan->block_count, table->blocks,
               table->count * sizeof *plan->blocks);
        plan->block_count += table->count;
    }
    memcpy(plan->copies, manager->copies, manager->copy_count * sizeof *plan->copies);
    plan->copy_count = manager->copy_count;
    manager->copy_count = 0;
}

static enum message_kind reserve(struct kv_manager *manager, struct reservation *reservation)
{
    drafts_recall(manager, reservation);
    struct claim *claims = reservation->claims;
    uint32_t met = 0;
    manager->deferred_blocks = 0;
    while (met < reservation->claim_count && claim_meet(manager, &claims[met]))
        met++;
    reservation->met_count = met;

    bool starved = met < reservation->claim_count && claims[met].kind == CLAIM_GROW;
    bool admitted = met > 0 && claims[met - 1].kind == CLAIM_ADMIT;
    if (starved || (reservation->needs_admission && !admitted))
        return MESSAGE_DENIED;
    drafts_lend(manager, reservation);
    plan_furnish(manager, reservation);
    return MESSAGE_GRANTED;
}

static enum message_kind preempt(struct kv_manager *manager, struct claim *claim)
{
    swap_out(manager, claim);
    claim_release(manager, claim);
    return MESSAGE_PREEMPTED;
}

static enum message_kind forget(struct kv_manager *manager)
{
    for (uint32_t slot = 0; slot < manager->setting->limits.step.max_batch; slot++)
        kv_cache_release(&manager->cache, &manager->tables[slot]);
    kv_cache_forget(&manager->cache);
    swap_pool_empty(&manager->swap);
    manager->copy_count = 0;
    return MESSAGE_FORGOTTEN;
}

static void figure_publish(const struct kv_manager *manager, const char *name,
                           _Atomic uint64_t *total, uint32_t *published, uint32_t share)
{
    stat_add(total, (uint64_t)share - *published);
    *published = share;
    trace_counter(manager->track, name, *total);
}

static void figures_publish(struct kv_manager *manager)
{
    struct stats *stats = manager->setting->stats;
    const struct block_pool *pool = &manager->cache.pool;
    figure_publish(manager, "KV blocks cached", &stats->kv_blocks_cached,
                   &manager->published.cached, pool->cached);
    figure_publish(manager, "swap blocks held", &stats->swap_blocks_held,
                   &manager->published.swapped, manager->swap.held);
    figure_publish(manager, "KV blocks held", &stats->kv_blocks_held, &manager->published.held,
                   pool->held);
}

uint64_t kv_manager_step(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct kv_manager *manager = state;
    struct message message;
    while (edge_receive(manager->from_scheduler, &message)) {
        if (message.kind == MESSAGE_RESERVE)
            message.kind = reserve(manager, message.reservation);
        else if (message.kind == MESSAGE_PREEMPT)
            message.kind = preempt(manager, message.claim);
        else
            message.kind = forget(manager);
        figures_publish(manager);
        edge_send(manager->to_scheduler, message);
    }
    return ACTOR_IDLE;
}
