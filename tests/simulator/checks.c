/* The checks look inside the actors, which nothing in production may do. */
#include "tests/simulator/checks.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_BLOCKS = 5 * TOY_MAX_CONTEXT / 4 + 2,
};

static const struct world *watched;

static void replica_print(const struct wiring *wiring, uint32_t number)
{
    const struct replica *replica = &wiring->scheduler.replicas[number];
    const struct block_pool *pool = &wiring->kv_managers[number].cache.pool;
    printf("Replica %u%s\n", number, replica->is_lost ? " is lost" : "");
    if (replica->awaits_kv_manager)
        printf("  the scheduler waits for the KV manager\n");
    if (replica->steps_sent > replica->steps_done)
        printf("  the scheduler waits for the coordinator, for step %" PRIu64 "\n",
               replica->steps_done);
    if (replica->spare_step_count == 0)
        printf("  the scheduler waits for the detokenizer to recycle a step\n");
    const struct sequence *first = roster_first_waiting(&replica->roster);
    if (first)
        printf("  request %" PRIu64
               " and %zu behind it wait for %u running, with %u of %u blocks idle\n",
               first->job->request->id, replica->roster.waiting.count - 1,
               replica->roster.running_count, block_pool_idle(pool), pool->total);
}

static enum message_kind unread_kind(const struct edge *edge, uint32_t index)
{
    return edge->ring.slots[(edge->ring.ck.c_head + index) & edge->ring.ck.mask].kind;
}

static void waits_print(const struct wiring *wiring)
{
    for (uint32_t i = 0; i < wiring->replica_count; i++)
        replica_print(wiring, i);
    for (uint32_t i = 0; i < wiring->edge_count; i++) {
        const struct edge *edge = &wiring->edges[i];
        if (edge_depth(edge) > 0)
            printf("  %s: %u unread of at most %u, the first being %s\n", edge->name,
                   edge_depth(edge), edge->bound, message_name(unread_kind(edge, 0)));
    }
}

void world_fail(const struct world *world, const char *format, ...)
{
    printf("FAILED at move %" PRIu64 ": ", world->moves);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    if (world->engine)
        waits_print(&world->engine->wiring);
    printf("Replay it with: simulator 1 %" PRIu64 "\n", world->dice.seed);
    fflush(stdout);
    _exit(1);
}

void checks_watch(const struct world *world)
{
    watched = world;
}

/* The linker sends the engine's calls to sched_yield here. */
int __wrap_sched_yield(void);
int __wrap_sched_yield(void)
{
    world_fail(watched, "full ring: a sender waits for room");
}

static void rings_check(const struct world *world)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (const struct edge *edge = wiring->edges; edge < wiring->edges + wiring->edge_count; edge++)
        require(world, edge_depth(edge) <= edge->bound, "full ring: %s is past its bound",
                edge->name);
}

static void blocks_check(const struct world *world, const struct kv_manager *manager)
{
    const struct kv_cache *cache = &manager->cache;
    const struct block_pool *pool = &cache->pool;
    uint32_t listed[MOST_BLOCKS] = {0};
    for (uint32_t slot = 0; slot < manager->setting->limits.step.max_batch; slot++) {
        for (uint32_t i = 0; i < manager->tables[slot].count; i++)
            listed[manager->tables[slot].blocks[i]]++;
    }
    uint32_t held = 0;
    uint32_t cached = 0;
    for (uint32_t block = 0; block < pool->total; block++) {
        require(world, listed[block] == pool->blocks[block].holders,
                "blocks do not add up: block %u has %u holders, but %u tables list it", block,
                pool->blocks[block].holders, listed[block]);
        bool is_indexed = prefix_index_has(&cache->index, block);
        held += listed[block] > 0;
        cached += listed[block] == 0 && is_indexed;
        for (uint32_t i = 0; is_indexed && i < cache->block_size; i++)
            require(world, cache->index.tokens[block * cache->block_size + i] != TOY_POISON,
                    "KV that gave non-finite logits is in the prefix cache");
    }
    uint32_t idle = 0;
    for (uint32_t at = pool->blocks[pool->total].next; at != pool->total;
         at = pool->blocks[at].next)
        idle++;
    require(world, held == pool->held && cached == pool->cached && held + idle == pool->total,
            "blocks do not add up: %u held and %u idle (%u cached) of %u", held, idle, cached,
            pool->total);
}

static void span_check(const struct world *world, const struct kv_manager *manager,
                       const struct plan *plan, const struct plan_span *span)
{
    const struct kv_cache *cache = &manager->cache;
    const struct block_table *table = &manager->tables[span->slot];
    for (uint32_t i = 0; i < kv_cache_blocks_for(cache, span->position + span->token_count); i++) {
        uint32_t block = plan->blocks[span->first_block + i];
        require(world, i < table->count && table->blocks[i] == block,
                "early free: a running step uses block %u, which its sequence does not hold",
                block);
        bool is_written = i >= span->position / cache->block_size;
        bool is_shared =
            cache->pool.blocks[block].holders > 1 || prefix_index_has(&cache->index, block);
        require(world, !(is_written && is_shared), "a running step writes to shared block %u",
                block);
    }
}

static void steps_check(struct world *world, const struct replica *replica)
{
    const struct kv_manager *manager = &world->engine->wiring.kv_managers[replica->number];
    uint64_t *running_at_step = world->running_at_step[replica->number];
    for (uint64_t number = replica->steps_done; number < replica->steps_sent; number++) {
        const struct plan *plan = &replica->in_flight[number % DEVICE_STEPS_IN_FLIGHT]->plan;
        for (uint32_t i = 0; i < plan->span_count; i++)
            span_check(world, manager, plan, &plan->spans[i]);
    }
    for (uint32_t slot = 0; slot < replica->setting->limits.step.max_batch; slot++) {
        const struct sequence *sequence = replica->roster.in_slot[slot];
        if (!sequence || sequence->state != SEQUENCE_LEAVING)
            running_at_step[slot] = replica->steps_sent;
        require(world, replica->steps_sent - running_at_step[slot] <= 2,
                "a sequence still holds blocks two steps after it ended");
    }
}

static void landings_check(const struct world *world, const struct replica *replica)
{
    uint64_t awaited = replica->steps_sent - replica->steps_done;
    for (uint32_t i = 0; i < edge_depth(replica->from_coordinator); i++) {
        enum message_kind kind = unread_kind(replica->from_coordinator, i);
        require(world, kind != MESSAGE_STEP_DONE || awaited > 0, "an abandoned step landed");
        awaited = kind == MESSAGE_STEP_DONE ? awaited - 1 : 0;
    }
}

/* When the pool runs out, nobody holds more than admission would give: its history and a block. */
static void denial_check(const struct world *world, const struct replica *replica)
{
    const struct edge *edge = replica->from_kv_manager;
    if (edge_depth(edge) == 0 || unread_kind(edge, 0) != MESSAGE_DENIED)
        return;
    const struct kv_manager *manager = &world->engine->wiring.kv_managers[replica->number];
    for (uint32_t i = 0; i < replica->roster.running_count; i++) {
        const struct sequence *sequence = replica->roster.running[i];
        uint32_t needed = kv_cache_blocks_for(&manager->cache, sequence_length_to_be(sequence));
        const struct block_table *table = &manager->tables[sequence->slot];
        require(world, table->borrowed == 0 && table->count <= needed + 1,
                "hoarded: a claim is denied while drafts hold blocks");
    }
}

static void stops_check(const struct world *world, const struct roster *roster)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < roster->running_count; i++) {
        const struct sequence *sequence = roster->running[i];
        const struct request *request = sequence->job->request;
        const struct delivery *delivery =
            &wiring->detokenizer.deliveries[limits_place_of(roster->docket->limits, request->id)];
        bool has_ended = delivery->answers && delivery->answers[sequence->choice].has_ended;
        require(world, !has_ended || edge_depth(wiring->detokenizer.to_scheduler) > 0,
                "ignored: a sequence goes on after its stop string");
    }
}

static void moves_check(const struct world *world)
{
    const struct scheduler *scheduler = &world->engine->wiring.scheduler;
    bool is_any_ready = false;
    uint32_t stranded = 0;
    for (uint32_t i = 0; i < scheduler->setting->limits.replicas; i++) {
        const struct replica *replica = &scheduler->replicas[i];
        is_any_ready |= !replica->is_lost;
        stranded += replica->is_lost ? replica->roster.live : 0;
    }
    require(world, !is_any_ready || stranded == 0,
            "stranded: %u sequences wait on a lost replica, beside one that is ready", stranded);
}

void checks_run(struct world *world)
{
    rings_check(world);
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        stops_check(world, &wiring->scheduler.replicas[i].roster);
        blocks_check(world, &wiring->kv_managers[i]);
        steps_check(world, &wiring->scheduler.replicas[i]);
        landings_check(world, &wiring->scheduler.replicas[i]);
        denial_check(world, &wiring->scheduler.replicas[i]);
    }
    moves_check(world);
}

void checks_run_at_rest(const struct world *world)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        const struct kv_manager *manager = &wiring->kv_managers[i];
        require(world, manager->cache.pool.held + manager->swap.held == 0,
                "stuck: every request has finished, but %u blocks and %u of swap are held",
                manager->cache.pool.held, manager->swap.held);
    }
    for (const struct edge *edge = wiring->edges; edge < wiring->edges + wiring->edge_count; edge++)
        require(world, edge_depth(edge) == 0, "stuck: nobody is awake, and mail is unread");
}
