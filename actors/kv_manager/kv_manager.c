/* The KV manager actor: meets the scheduler's claims from memory/. */
#include "actors/kv_manager/kv_manager.h"

#include <string.h>

#include "runtime/actor_thread.h"

bool kv_manager_init(struct kv_manager *manager, const struct actor_config *config,
                     struct kv_manager_channels channels, struct trace_track *track,
                     struct arena *arena)
{
    const struct limits *limits = &config->limits;
    *manager = (struct kv_manager){.config = config, .channels = channels, .track = track};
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

static void swap_out(struct kv_manager *manager, struct block_request *request)
{
    uint32_t count = kv_cache_blocks_for(&manager->cache, request->swap.tokens);
    if (count > manager->swap.total - MAX(manager->swap.held, manager->copy_count)) {
        request->swap.tokens = 0;
        return;
    }
    request->swap.first_block = swap_pool_allocate(&manager->swap, count);
    copies_add(manager, &manager->tables[request->slot], request->swap, 0, true);
    stat_add(&manager->config->stats->swapped_blocks, count);
}

static void swap_discard(struct kv_manager *manager, struct swap swap)
{
    swap_pool_free(&manager->swap, swap.first_block,
                   kv_cache_blocks_for(&manager->cache, swap.tokens));
}

static void request_release(struct kv_manager *manager, const struct block_request *request)
{
    struct block_table *table = &manager->tables[request->slot];
    kv_cache_publish(&manager->cache, table, request->history, request->committed);
    kv_cache_release(&manager->cache, table);
}

/* A long sequence takes only the blocks that its next step can reach. */
static bool table_grow(struct kv_manager *manager, const struct block_request *request,
                       uint32_t planned)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[request->slot];
    uint32_t reach = planned + manager->config->limits.step.step_tokens;
    if (!request->is_long || request->wanted <= reach)
        return kv_cache_grow(cache, table, request->wanted);
    if (!kv_cache_grow(cache, table, reach))
        return false;
    manager->deferred_blocks += kv_cache_blocks_for(cache, request->wanted) - table->count;
    return true;
}

static bool request_grow(struct kv_manager *manager, struct block_request *request)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[request->slot];
    kv_cache_publish(cache, table, request->history, request->committed);
    /* While it waited for its turn, another sequence may have computed the same prefix. */
    if (request->planned == table->settled * cache->block_size)
        request->planned = kv_cache_match(cache, table, request->history, request->reusable);
    return table_grow(manager, request, request->planned);
}

/* Starts the slot's table from the prefix cache, and returns the tokens that it supplied. */
static uint32_t table_open(struct kv_manager *manager, const struct block_request *request)
{
    struct block_table *table = &manager->tables[request->slot];
    table->prefix = request->salt;
    return kv_cache_match(&manager->cache, table, request->history, request->reusable);
}

static bool request_admit(struct kv_manager *manager, struct block_request *request)
{
    struct kv_cache *cache = &manager->cache;
    struct block_table *table = &manager->tables[request->slot];
    uint32_t planned = table_open(manager, request);
    uint64_t needed = kv_cache_blocks_for(cache, request->wanted) - table->count;
    needed += request->may_overcommit ? 0 : manager->deferred_blocks;
    bool fits = needed <= block_pool_idle(&cache->pool);
    if (!fits || request->kind == BLOCKS_PROBE) {
        kv_cache_release(cache, table);
        return fits;
    }
    request->planned = planned;
    return table_grow(manager, request, planned);
}

static struct message resume(struct kv_manager *manager, troupe_id id,
                             const struct block_request *request, struct swap swap)
{
    struct block_table *table = &manager->tables[request->slot];
    uint32_t matched = table_open(manager, request);
    uint32_t restored = MAX(matched, swap.tokens);
    table_grow(manager, request, restored);
    copies_add(manager, table, swap, table->settled, false);
    swap_discard(manager, swap);
    return (struct message){MESSAGE_RESUMED, .id = id, .resumed = {restored}};
}

static bool request_meet(struct kv_manager *manager, struct block_request *request)
{
    switch (request->kind) {
    case BLOCKS_RELEASE:
        request_release(manager, request);
        return true;
    case BLOCKS_FREE_SWAP:
        swap_discard(manager, request->swap);
        return true;
    case BLOCKS_GROW:
        return request_grow(manager, request);
    case BLOCKS_ADMIT:
    case BLOCKS_PROBE:
        return request_admit(manager, request);
    }
    return false;
}

/* Drafts get blocks after every other claim is met, and give them back before any is, so nobody
 * waits or is preempted for them. */
static void drafts_lend(struct kv_manager *manager, struct block_batch *batch)
{
    for (uint32_t i = 0; i < batch->met_count; i++) {
        struct block_request *request = &batch->requests[i];
        if (request->kind != BLOCKS_GROW || request->drafts == 0)
            continue;
        struct block_table *table = &manager->tables[request->slot];
        uint32_t covered =
            kv_cache_borrow(&manager->cache, table, request->wanted + request->drafts);
        request->drafts = covered - request->wanted;
    }
}

static void drafts_recall(struct kv_manager *manager, const struct block_batch *batch)
{
    for (uint32_t i = 0; i < batch->request_count; i++) {
        const struct block_request *request = &batch->requests[i];
        if (request->kind == BLOCKS_GROW)
            kv_cache_repay(&manager->cache, &manager->tables[request->slot], request->planned);
    }
}

static void plan_add_blocks(struct kv_manager *manager, struct block_batch *batch)
{
    struct plan *plan = &batch->step->plan;
    plan->block_count = 0;
    for (uint32_t i = 0; i < batch->met_count; i++) {
        struct block_request *request = &batch->requests[i];
        if (request->kind != BLOCKS_GROW && request->kind != BLOCKS_ADMIT)
            continue;
        const struct block_table *table = &manager->tables[request->slot];
        request->first_block = plan->block_count;
        memcpy(plan->blocks + plan->block_count, table->blocks,
               table->count * sizeof *plan->blocks);
        plan->block_count += table->count;
    }
    memcpy(plan->copies, manager->copies, manager->copy_count * sizeof *plan->copies);
    plan->copy_count = manager->copy_count;
    manager->copy_count = 0;
}

static struct message reserve(struct kv_manager *manager, struct block_batch *batch)
{
    drafts_recall(manager, batch);
    struct block_request *requests = batch->requests;
    uint32_t met = 0;
    manager->deferred_blocks = 0;
    while (met < batch->request_count && request_meet(manager, &requests[met]))
        met++;
    batch->met_count = met;

    if (met > 0 && requests[met - 1].kind == BLOCKS_PROBE)
        return (struct message){MESSAGE_RESUMABLE, .resumable = {batch}};
    bool starved = met < batch->request_count && requests[met].kind == BLOCKS_GROW;
    bool admitted = met > 0 && requests[met - 1].kind == BLOCKS_ADMIT;
    if (starved || (batch->needs_admission && !admitted))
        return (struct message){MESSAGE_DENIED, .denied = {batch}};
    drafts_lend(manager, batch);
    plan_add_blocks(manager, batch);
    return (struct message){MESSAGE_GRANTED, .granted = {batch}};
}

static struct message preempt(struct kv_manager *manager, troupe_id id,
                              struct preempt_payload preempt)
{
    struct block_request *request = preempt.request;
    request->swap.tokens = preempt.prefers_swap ? request->planned : 0;
    swap_out(manager, request);
    request_release(manager, request);
    return (struct message){MESSAGE_PREEMPTED, .id = id, .preempted = {request->swap}};
}

static struct message kv_invalidate(struct kv_manager *manager)
{
    for (uint32_t slot = 0; slot < manager->config->limits.step.max_batch; slot++)
        kv_cache_release(&manager->cache, &manager->tables[slot]);
    kv_cache_invalidate(&manager->cache);
    swap_pool_reset(&manager->swap);
    manager->copy_count = 0;
    return (struct message){.kind = MESSAGE_KV_INVALIDATED};
}

static void stat_publish(const struct kv_manager *manager, const char *name,
                         _Atomic uint64_t *total, uint32_t *published, uint32_t share)
{
    stat_add(total, (uint64_t)share - *published);
    *published = share;
    trace_counter(manager->track, name, *total);
}

static void stats_publish(struct kv_manager *manager)
{
    struct stats *stats = manager->config->stats;
    const struct block_pool *pool = &manager->cache.pool;
    stat_publish(manager, "KV blocks cached", &stats->kv_blocks_cached, &manager->published.cached,
                 pool->cached);
    stat_publish(manager, "swap blocks held", &stats->swap_blocks_held, &manager->published.swapped,
                 manager->swap.held);
    stat_publish(manager, "KV blocks held", &stats->kv_blocks_held, &manager->published.held,
                 pool->held);
}

uint64_t kv_manager_run_once(void *actor, uint64_t now_ns)
{
    (void)now_ns;
    struct kv_manager *manager = actor;
    struct message message;
    while (channel_receive(manager->channels.from_scheduler, &message)) {
        if (message.kind == MESSAGE_RESERVE)
            message = reserve(manager, message.reserve.batch);
        else if (message.kind == MESSAGE_PREEMPT)
            message = preempt(manager, message.id, message.preempt);
        else if (message.kind == MESSAGE_RECOMPUTE)
            message = resume(manager, message.id, message.recompute.request, (struct swap){0});
        else if (message.kind == MESSAGE_SWAP_IN)
            message =
                resume(manager, message.id, message.swap_in.request, message.swap_in.request->swap);
        else
            message = kv_invalidate(manager);
        stats_publish(manager);
        channel_send(manager->channels.to_scheduler, message);
    }
    return ACTOR_IDLE;
}
