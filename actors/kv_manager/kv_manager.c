/* The KV manager actor: meets the scheduler's claims from memory/. */
#include "actors/kv_manager/kv_manager.h"

#include <string.h>

#include "runtime/actor_thread.h"

bool kv_manager_init(struct kv_manager *manager, struct arena *arena)
{
    const struct limits *limits = &manager->config->limits;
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

static void swap_out(struct kv_manager *manager, struct block_request *block_request)
{
    uint32_t count = kv_cache_blocks_for(&manager->cache, block_request->swap.tokens);
    if (count > manager->swap.total - MAX(manager->swap.held, manager->copy_count)) {
        block_request->swap.tokens = 0;
        return;
    }
    block_request->swap.first_block = swap_pool_allocate(&manager->swap, count);
    copies_add(manager, &manager->tables[block_request->slot], block_request->swap, 0, true);
    stat_add(&manager->config->stats->swapped_blocks, count);
}

static void swap_discard(struct kv_manager *manager, struct swap swap)
{
    swap_pool_free(&manager->swap, swap.first_block,
                   kv_cache_blocks_for(&manager->cache, swap.tokens));
}

static void request_release(struct kv_manager *manager, const struct block_request *block_request)
{
    struct block_table *table = &manager->tables[block_request->slot];
    kv_cache_publish(&manager->cache, table, block_request->history, block_request->committed);
    kv_cache_release(&manager->cache, table);
}

/* A long sequence takes only the blocks that its next step can reach. */
static bool table_grow(struct kv_manager *manager, const struct block_request *block_request,
                       uint32_t planned)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[block_request->slot];
    uint32_t reach = planned + manager->config->limits.step.step_tokens;
    if (!block_request->is_long || block_request->wanted <= reach)
        return kv_cache_grow(cache, table, block_request->wanted);
    if (!kv_cache_grow(cache, table, reach))
        return false;
    manager->deferred_blocks += kv_cache_blocks_for(cache, block_request->wanted) - table->count;
    return true;
}

static bool request_grow(struct kv_manager *manager, struct block_request *block_request)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[block_request->slot];
    kv_cache_publish(cache, table, block_request->history, block_request->committed);
    /* While it waited for its turn, another sequence may have computed the same prefix. */
    if (block_request->planned == table->settled * cache->block_size)
        block_request->planned =
            kv_cache_match(cache, table, block_request->history, block_request->reusable);
    return table_grow(manager, block_request, block_request->planned);
}

static bool request_admit(struct kv_manager *manager, struct block_request *block_request)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[block_request->slot];
    table->prefix = block_request->salt;
    uint32_t matched =
        kv_cache_match(cache, table, block_request->history, block_request->reusable);
    uint32_t planned = MAX(matched, block_request->swap.tokens);
    uint64_t needed = kv_cache_blocks_for(cache, block_request->wanted) - table->count;
    needed += block_request->may_overcommit ? 0 : manager->deferred_blocks;
    if (needed > block_pool_idle(&cache->pool) || !table_grow(manager, block_request, planned)) {
        kv_cache_release(cache, table);
        return false;
    }
    copies_add(manager, table, block_request->swap, table->settled, false);
    swap_discard(manager, block_request->swap);
    block_request->planned = planned;
    return true;
}

static bool request_meet(struct kv_manager *manager, struct block_request *block_request)
{
    switch (block_request->kind) {
    case BLOCKS_RELEASE:
        request_release(manager, block_request);
        return true;
    case BLOCKS_DISCARD:
        swap_discard(manager, block_request->swap);
        return true;
    case BLOCKS_GROW:
        return request_grow(manager, block_request);
    case BLOCKS_ADMIT:
        return request_admit(manager, block_request);
    }
    return false;
}

/* Drafts get blocks after every other claim is met, and give them back before any is, so nobody
 * waits or is preempted for them. */
static void drafts_lend(struct kv_manager *manager, struct block_batch *batch)
{
    for (uint32_t i = 0; i < batch->met_count; i++) {
        struct block_request *block_request = &batch->requests[i];
        if (block_request->kind != BLOCKS_GROW || block_request->drafts == 0)
            continue;
        struct block_table *table = &manager->tables[block_request->slot];
        uint32_t covered =
            kv_cache_borrow(&manager->cache, table, block_request->wanted + block_request->drafts);
        block_request->drafts = covered - block_request->wanted;
    }
}

static void drafts_recall(struct kv_manager *manager, const struct block_batch *batch)
{
    for (uint32_t i = 0; i < batch->request_count; i++) {
        const struct block_request *block_request = &batch->requests[i];
        if (block_request->kind == BLOCKS_GROW)
            kv_cache_repay(&manager->cache, &manager->tables[block_request->slot],
                           block_request->planned);
    }
}

static void plan_add_blocks(struct kv_manager *manager, struct block_batch *batch)
{
    struct plan *plan = &batch->step->plan;
    plan->block_count = 0;
    for (uint32_t i = 0; i < batch->met_count; i++) {
        struct block_request *block_request = &batch->requests[i];
        if (block_request->kind != BLOCKS_GROW && block_request->kind != BLOCKS_ADMIT)
            continue;
        const struct block_table *table = &manager->tables[block_request->slot];
        block_request->first_block = plan->block_count;
        memcpy(plan->blocks + plan->block_count, table->blocks,
               table->count * sizeof *plan->blocks);
        plan->block_count += table->count;
    }
    memcpy(plan->copies, manager->copies, manager->copy_count * sizeof *plan->copies);
    plan->copy_count = manager->copy_count;
    manager->copy_count = 0;
}

static enum message_kind reserve(struct kv_manager *manager, struct block_batch *batch)
{
    drafts_recall(manager, batch);
    struct block_request *requests = batch->requests;
    uint32_t met = 0;
    manager->deferred_blocks = 0;
    while (met < batch->request_count && request_meet(manager, &requests[met]))
        met++;
    batch->met_count = met;

    bool starved = met < batch->request_count && requests[met].kind == BLOCKS_GROW;
    bool admitted = met > 0 && requests[met - 1].kind == BLOCKS_ADMIT;
    if (starved || (batch->needs_admission && !admitted))
        return MESSAGE_DENIED;
    drafts_lend(manager, batch);
    plan_add_blocks(manager, batch);
    return MESSAGE_GRANTED;
}

static enum message_kind preempt(struct kv_manager *manager, struct block_request *block_request)
{
    swap_out(manager, block_request);
    request_release(manager, block_request);
    return MESSAGE_PREEMPTED;
}

static enum message_kind kv_invalidate(struct kv_manager *manager)
{
    for (uint32_t slot = 0; slot < manager->config->limits.step.max_batch; slot++)
        kv_cache_release(&manager->cache, &manager->tables[slot]);
    kv_cache_invalidate(&manager->cache);
    swap_pool_reset(&manager->swap);
    manager->copy_count = 0;
    return MESSAGE_KV_INVALIDATED;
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
    struct stats *stats = manager->config->stats;
    const struct block_pool *pool = &manager->cache.pool;
    figure_publish(manager, "KV blocks cached", &stats->kv_blocks_cached,
                   &manager->published.cached, pool->cached);
    figure_publish(manager, "swap blocks held", &stats->swap_blocks_held,
                   &manager->published.swapped, manager->swap.held);
    figure_publish(manager, "KV blocks held", &stats->kv_blocks_held, &manager->published.held,
                   pool->held);
}

uint64_t kv_manager_run_once(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct kv_manager *manager = state;
    struct message message;
    while (channel_receive(manager->from_scheduler, &message)) {
        if (message.kind == MESSAGE_RESERVE)
            message.kind = reserve(manager, message.batch);
        else if (message.kind == MESSAGE_PREEMPT)
            message.kind = preempt(manager, message.block_request);
        else
            message.kind = kv_invalidate(manager);
        figures_publish(manager);
        channel_send(manager->to_scheduler, message);
    }
    return ACTOR_IDLE;
}
