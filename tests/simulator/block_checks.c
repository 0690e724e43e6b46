/* Windows are worked out from the device's window_start, and not by the code under test. */
#include "tests/simulator/block_checks.h"

#include <string.h>

#include "tests/simulator/checks.h"

static const struct kv_cache *kv_of(const struct world *world, const struct replica *replica)
{
    return &world->engine->wiring.kv_managers[replica->number].kv;
}

/* The index of the first block that the token at `position` reads. */
static uint32_t first_read(const struct replica *replica, uint32_t cache, uint32_t position)
{
    const struct device_limits *limits = &replica->config->limits.device;
    return window_start(position, limits->caches.windows[cache]) / limits->block_size;
}

/* ---- The pool ---- */

static uint32_t list_length(const struct block_pool *pool, uint32_t head)
{
    uint32_t length = 0;
    for (uint32_t at = pool->blocks[head].next; at != head; at = pool->blocks[at].next)
        length++;
    return length;
}

/* Counts each block's holders. Returns how many unpublished blocks the tables list. */
static uint32_t tables_count(const struct world *world, const struct kv_cache *kv, uint8_t *holders)
{
    uint32_t unpublished = 0;
    for (uint32_t slot = 0; slot < kv->sequence_count; slot++) {
        for (uint32_t cache = 0; cache < kv->layout.count; cache++) {
            const struct block_table *table = &kv->sequences[slot].tables[cache];
            for (uint32_t i = table->held.first; i < table->held.end; i++)
                holders[table->blocks[i]]++;
            for (uint32_t i = kv->sequences[slot].published_blocks; i < table->held.first; i++) {
                uint32_t block = table->blocks[i];
                require(world, block == BLOCK_NONE || kv->unpublished[block] == &table->blocks[i],
                        "blocks do not add up: block %u was evicted, and may yet be published",
                        block);
                unpublished += block != BLOCK_NONE;
            }
        }
    }
    return unpublished;
}

static void poison_check(const struct world *world, const struct prefix_index *index,
                         uint32_t block)
{
    const int32_t *tokens = index->tokens + index->node_of[block] * index->block_size;
    bool is_poisoned = false;
    for (uint32_t i = 0; i < index->block_size; i++)
        is_poisoned |= tokens[i] == TOY_POISON;
    require(world, !is_poisoned, "KV that gave non-finite logits is in the prefix cache");
}

static void pool_check(const struct world *world, const struct kv_cache *kv)
{
    const struct block_pool *pool = &kv->pool;
    uint8_t holders[WORLD_MAX_BLOCKS];
    memset(holders, 0, pool->total);
    uint32_t cached = tables_count(world, kv, holders);
    world->tally->unpublished_blocks += cached;
    world->tally->moves_with_a_full_index += prefix_index_is_full(&kv->index);
    uint32_t held = 0;
    for (uint32_t block = 0; block < pool->total; block++) {
        require(world, holders[block] == pool->blocks[block].references,
                "blocks do not add up: block %u has %u references, but %u tables list it", block,
                pool->blocks[block].references, holders[block]);
        bool is_indexed = prefix_index_has(&kv->index, block);
        held += holders[block] > 0;
        cached += holders[block] == 0 && is_indexed;
        if (is_indexed)
            poison_check(world, &kv->index, block);
    }
    uint32_t free = list_length(pool, pool->total);
    require(world,
            held == pool->held && cached == pool->cached &&
                cached == list_length(pool, pool->total + 1) && held + cached + free == pool->total,
            "blocks do not add up: %u held, %u cached and %u free of %u", held, cached, free,
            pool->total);
}

/* ---- Steps in flight ---- */

/* A step may use a block that its sequence has given up only if the next step does not read it. */
static void span_check(const struct world *world, const struct replica *replica,
                       const struct plan *plan, const struct plan_span *span, uint32_t cache)
{
    const struct kv_cache *kv = kv_of(world, replica);
    const struct block_table *table = &kv->sequences[span->slot].tables[cache];
    uint32_t size = kv->layout.block_size;
    uint32_t next = first_read(replica, cache, replica->queue.in_slot[span->slot]->planned);
    uint32_t first = MAX(first_read(replica, cache, span->position), MIN(next, table->held.first));
    for (uint32_t i = first; i * size < span->position + span->token_count; i++) {
        uint32_t block = plan->blocks[cache * plan->block_count + span->first_block + i];
        require(world, i >= table->held.first && i < table->held.end && table->blocks[i] == block,
                "early free: a running step uses block %u, which its sequence does not hold",
                block);
        bool is_written = i >= span->position / size;
        bool is_shared =
            kv->pool.blocks[block].references > 1 || prefix_index_has(&kv->index, block);
        require(world, !(is_written && is_shared), "a running step writes to shared block %u",
                block);
    }
}

static void steps_check(struct world *world, const struct replica *replica)
{
    const struct device_limits *limits = &replica->config->limits.device;
    for (uint64_t number = replica->steps_done; number < replica->steps_sent; number++) {
        const struct plan *plan = &replica->in_flight[number % DEVICE_STEPS_IN_FLIGHT]->plan;
        for (uint32_t i = 0; i < plan->span_count; i++) {
            require(world, replica->queue.in_slot[plan->spans[i].slot],
                    "early free: a running step uses a slot that is free");
            for (uint32_t cache = 0; cache < limits->caches.count; cache++)
                span_check(world, replica, plan, &plan->spans[i], cache);
        }
    }
    uint64_t *running_at_step = world->running_at_step[replica->number];
    for (uint32_t slot = 0; slot < limits->max_batch; slot++) {
        const struct sequence *sequence = replica->queue.in_slot[slot];
        if (!sequence || sequence->status != SEQUENCE_ENDED)
            running_at_step[slot] = replica->steps_sent;
        require(world, replica->steps_sent - running_at_step[slot] <= 2,
                "a sequence still holds blocks two steps after it ended");
    }
}

/* ---- RESERVE and its replies ---- */

/* A sequence that has ended gives its blocks back in the first block batch after its last step. */
static void releases_check(const struct world *world, const struct replica *replica)
{
    for (const struct sequence *each = replica->queue.ended; each; each = each->next_ended)
        require(world, each->slot == SLOT_NONE || each->steps_in_flight > 0,
                "a sequence still holds blocks that a RESERVE could have released");
}

/* When the pool runs out, nobody holds more than admission would give: its history and a block, or
 * a window and the two blocks that it may end in. */
static void denial_check(const struct world *world, const struct replica *replica)
{
    const struct device_limits *limits = &replica->config->limits.device;
    for (uint32_t i = 0; i < replica->queue.running_count; i++) {
        const struct sequence *sequence = replica->queue.running[i];
        for (uint32_t cache = 0; cache < limits->caches.count; cache++) {
            const struct block_table *table =
                &kv_of(world, replica)->sequences[sequence->slot].tables[cache];
            uint32_t tokens =
                MIN(sequence_length_with_in_flight(sequence), limits->caches.windows[cache] - 1);
            require(world,
                    table->spare == 0 && table->held.end - table->held.first <=
                                             divide_up(tokens, limits->block_size) + 1,
                    "hoarded: RESERVE is denied while a sequence holds spare blocks");
        }
    }
}

/* After any reply, no running sequence holds a block that its next token does not read. */
static void windows_check(const struct world *world, const struct replica *replica, bool is_granted)
{
    const struct kv_cache *kv = kv_of(world, replica);
    const struct block_batch *batch = &replica->kv_client.batch;
    for (uint32_t i = 0; i < batch->request_count; i++) {
        const struct block_request *request = &batch->requests[i];
        bool is_admitted = request->kind == BLOCKS_ADMIT && i < batch->met_count;
        if (request->kind != BLOCKS_GROW && !is_admitted)
            continue;
        bool is_past_a_window = false;
        for (uint32_t cache = 0; cache < kv->layout.count; cache++) {
            uint32_t first = first_read(replica, cache,
                                        MAX(request->settled, is_admitted ? request->planned : 0));
            require(world, kv->sequences[request->slot].tables[cache].held.first >= first,
                    "behind its window: a sequence holds blocks that it will never read");
            is_past_a_window |= first > 0;
        }
        world->tally->hits_past_a_window += is_admitted && is_past_a_window;
        uint32_t reach = request->planned + replica->config->limits.device.step_tokens;
        world->tally->shrunken_chunks +=
            is_granted && request->table_capacity < MIN(request->target_length, reach);
        /* A window may have no block to spare until a draw in flight has been checked. */
        bool may_wait = request->kind == BLOCKS_GROW && request->settled < request->planned &&
                        replica->kv_client.requesters[i]->draws_in_flight > 0;
        require(world,
                !is_granted || may_wait ||
                    request->table_capacity >= MIN(request->target_length, request->planned + 1),
                "stalled: a running sequence has no block for its next token");
    }
}

void block_checks_run(struct world *world)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        const struct replica *replica = &wiring->scheduler.replicas[i];
        const struct channel *replies = replica->channels.from_kv_manager;
        /* Only a KV manager changes its pool, and it replies in the same move. */
        if (channel_depth(replies) > 0)
            pool_check(world, kv_of(world, replica));
        steps_check(world, replica);
        if (next_unread_is(replica->channels.to_kv_manager, MESSAGE_RESERVE))
            releases_check(world, replica);
        bool is_granted = next_unread_is(replies, MESSAGE_GRANTED);
        bool is_denied = next_unread_is(replies, MESSAGE_DENIED);
        if (is_granted || is_denied)
            windows_check(world, replica, is_granted);
        if (is_denied)
            denial_check(world, replica);
    }
}

/* With no sequence left, only blocks and children refer to a node. */
static void nodes_check(const struct world *world, const struct kv_cache *kv)
{
    uint64_t references = 0;
    uint64_t referrers = kv->pool.cached;
    for (uint32_t node = 0; node < kv->index.node_count; node++) {
        const struct prefix_node *entry = prefix_index_node(&kv->index, node);
        references += entry->references;
        referrers += entry->references > 0 && entry->parent.high == 0;
    }
    require(world, references == referrers, "leaked node: the prefix index has stray references");
}

void block_checks_run_at_rest(const struct world *world)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        const struct kv_manager *manager = &wiring->kv_managers[i];
        require(world, manager->kv.pool.held + manager->swap.pool.held == 0,
                "stuck: every request has finished, but %u blocks and %u of swap are held",
                manager->kv.pool.held, manager->swap.pool.held);
        nodes_check(world, &manager->kv);
    }
}
