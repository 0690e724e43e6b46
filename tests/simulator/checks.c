/* The checks look inside the actors, which nothing in production may do. */
#include "tests/simulator/checks.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct world *watched;

static void replica_print(const struct wiring *wiring, uint32_t number)
{
    const struct replica *replica = &wiring->scheduler.replicas[number];
    const struct block_pool *pool = &wiring->kv_managers[number].kv.pool;
    printf("Replica %u%s\n", number, replica->is_lost ? " is lost" : "");
    if (replica->awaits_kv_manager)
        printf("  the scheduler waits for the KV manager\n");
    if (replica->steps_sent > replica->steps_done)
        printf("  the scheduler waits for the coordinator, for step %" PRIu64 "\n",
               replica->steps_done);
    if (replica->free_step_count == 0)
        printf("  the scheduler waits for the detokenizer to recycle a step\n");
    const struct sequence *first = run_queue_first_waiting(&replica->queue);
    if (first)
        printf("  request %" PRIu64
               " and %u behind it wait for %u running, with %u of %u blocks idle\n",
               first->parent->request->id, replica->queue.waiting_count - 1,
               replica->queue.running_count, block_pool_idle(pool), pool->total);
    for (uint32_t index = 0; index < replica->config->limits.max_queue; index++) {
        const struct request_state *state = replica->queue.table->requests[index];
        if (state && state->live_sequences > 0 && replica_of(state) == replica)
            printf("  request %" PRIu64 " is due at %.3f s; its flow runs %u, and its tenant %u\n",
                   state->request->id,
                   (double)state->sequences[0].entry.virtual_arrival_ns / NS_PER_S,
                   state->flow->running, state->flow->parent->running);
    }
}

static enum message_kind unread_kind(const struct channel *channel, uint32_t index)
{
    return channel->ring.slots[(channel->ring.ck.c_head + index) & channel->ring.ck.mask].kind;
}

bool next_unread_is(const struct channel *channel, enum message_kind kind)
{
    return channel_depth(channel) > 0 && unread_kind(channel, 0) == kind;
}

static void waits_print(const struct wiring *wiring)
{
    for (uint32_t i = 0; i < wiring->replica_count; i++)
        replica_print(wiring, i);
    for (uint32_t i = 0; i < wiring->channel_count; i++) {
        const struct channel *channel = &wiring->channels[i];
        if (channel_depth(channel) > 0)
            printf("  %s: %u unread of at most %u, the first being %s\n", channel->name,
                   channel_depth(channel), channel->bound, message_name(unread_kind(channel, 0)));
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
    printf("Replay it with: simulator 1 %" PRIu64 "\n", world->rng.seed);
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
    for (const struct channel *channel = wiring->channels;
         channel < wiring->channels + wiring->channel_count; channel++)
        require(world, channel_depth(channel) <= channel->bound, "full ring: %s is past its bound",
                channel->name);
}

static void step_replies_check(const struct world *world, const struct replica *replica)
{
    uint64_t awaited = replica->steps_sent - replica->steps_done;
    for (uint32_t i = 0; i < channel_depth(replica->channels.from_coordinator); i++) {
        enum message_kind kind = unread_kind(replica->channels.from_coordinator, i);
        require(world, kind != MESSAGE_STEP_DONE || awaited > 0, "a dropped step finished");
        awaited = kind == MESSAGE_STEP_DONE ? awaited - 1 : 0;
    }
}

static void epoch_check(const struct world *world, const struct coordinator *coordinator)
{
    for (uint32_t rank = 0; rank < coordinator->config->limits.ranks; rank++)
        require(world, coordinator->members[rank].steps_done <= coordinator->steps_sent,
                "stale reply: a rank has finished a step that was not sent in this epoch");
}

static void stops_check(const struct world *world, const struct run_queue *queue)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < queue->running_count; i++) {
        const struct sequence *sequence = queue->running[i];
        const struct request *request = sequence->parent->request;
        const struct request_output *output =
            &wiring->detokenizer.outputs[limits_request_index(queue->table->limits, request->id)];
        bool has_ended = output->choices && output->choices[sequence->choice].has_ended;
        require(world, !has_ended || channel_depth(wiring->detokenizer.channels.to_scheduler) > 0,
                "ignored: a sequence goes on after its stop string");
    }
}

static void moves_check(const struct world *world)
{
    const struct scheduler *scheduler = &world->engine->wiring.scheduler;
    bool is_any_ready = false;
    uint32_t stranded = 0;
    for (uint32_t i = 0; i < scheduler->config->limits.replicas; i++) {
        const struct replica *replica = &scheduler->replicas[i];
        is_any_ready |= !replica->is_lost;
        stranded += replica->is_lost ? replica->queue.live_sequences : 0;
    }
    require(world, !is_any_ready || stranded == 0,
            "stranded: %u sequences wait on a lost replica, beside one that is ready", stranded);
}

static uint64_t tenant_of(const struct request_state *state)
{
    return state->request->list->owner.tenant;
}

/* Those that ran before the block batch was made. */
static uint32_t tenant_running(const struct kv_client *kv_client, uint64_t tenant)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < kv_client->batch.request_count; i++)
        count += kv_client->batch.requests[i].kind == BLOCKS_GROW &&
                 tenant_of(kv_client->requesters[i]->parent) == tenant;
    return count;
}

/* Each step admits or resumes somebody if a tenant waits while another runs two more sequences. */
static void fairness_check(const struct world *world, const struct replica *replica)
{
    const struct kv_client *kv_client = &replica->kv_client;
    const struct block_batch *batch = &kv_client->batch;
    const struct channel *channel = replica->channels.from_kv_manager;
    if (!next_unread_is(channel, MESSAGE_GRANTED) || replica->queue.stalled_head_goes_first ||
        kv_client->has_resumed_since_granted)
        return;
    uint32_t most = 0;
    uint32_t least = UINT32_MAX - 2;
    for (uint32_t i = 0; i < batch->request_count; i++) {
        enum block_request_kind kind = batch->requests[i].kind;
        if (kind == BLOCKS_ADMIT && i < batch->met_count)
            return;
        if (kind == BLOCKS_GROW)
            most =
                MAX(most, tenant_running(kv_client, tenant_of(kv_client->requesters[i]->parent)));
        if (kind == BLOCKS_ADMIT || kind == BLOCKS_PROBE)
            least =
                MIN(least, tenant_running(kv_client, tenant_of(kv_client->requesters[i]->parent)));
    }
    for (uint32_t index = 0; index < replica->config->limits.max_queue; index++) {
        const struct request_state *state = replica->queue.table->requests[index];
        if (state && replica_of(state) == replica &&
            state->sequences[0].status == SEQUENCE_WAITING && !state->sequences[0].is_deferred &&
            state->sequences != replica->queue.stalled_head)
            least = MIN(least, tenant_running(kv_client, tenant_of(state)));
    }
    require(world, most < least + 2, "unfair: one tenant runs %u, and another waits with %u", most,
            least);
}

/* The stalled head is not left waiting when only backfilled sequences are running. */
static void backfill_check(const struct world *world, const struct replica *replica)
{
    const struct kv_client *kv_client = &replica->kv_client;
    const struct channel *channel = replica->channels.from_kv_manager;
    if (!replica->queue.stalled_head || kv_client->has_resumed_since_granted ||
        !next_unread_is(channel, MESSAGE_GRANTED))
        return;
    world->tally->moves_while_stalled++;
    uint32_t backfilled = 0;
    for (uint32_t i = 0; i < kv_client->batch.met_count; i++) {
        enum block_request_kind kind = kv_client->batch.requests[i].kind;
        if (kv_client->requesters[i] == replica->queue.stalled_head ||
            (kind == BLOCKS_GROW && !kv_client->requesters[i]->is_backfilled))
            return;
        backfilled += kind == BLOCKS_GROW;
    }
    require(world, backfilled == 0, "overtaken: a long sequence waits for %u newer ones",
            backfilled);
}

/* A replica may be given up only for a rank that came too late, or for too many accidents. */
static void giving_up_check(struct world *world, const struct replica *replica)
{
    uint32_t number = replica->number;
    world->may_fail[number] |= world->accidents > GROUP_MAX_LOSSES / 2;
    require(world, !replica->is_given_up || world->may_fail[number],
            "a replica was given up for no reason");
    world->tally->replicas_returned += world->was_given_up[number] && !replica->is_given_up;
    world->was_given_up[number] = replica->is_given_up;
}

static void grammars_tally(struct world *world)
{
    const struct grammar_store *store = &world->engine->wiring.tokenizer.grammars;
    for (uint32_t i = 0; i < store->bucket_count; i++)
        world->tally->shared_grammars += store->buckets[i] && store->buckets[i]->holders > 1;
}

void checks_run(struct world *world)
{
    rings_check(world);
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        stops_check(world, &wiring->scheduler.replicas[i].queue);
        epoch_check(world, &wiring->coordinators[i]);
        step_replies_check(world, &wiring->scheduler.replicas[i]);
        fairness_check(world, &wiring->scheduler.replicas[i]);
        backfill_check(world, &wiring->scheduler.replicas[i]);
        giving_up_check(world, &wiring->scheduler.replicas[i]);
    }
    moves_check(world);
    grammars_tally(world);
}

static void return_check(const struct world *world, const struct replica *replica)
{
    const struct wiring *wiring = &world->engine->wiring;
    uint32_t ranks = replica->config->limits.ranks;
    bool is_whole = !wiring->scheduler.failure;
    for (uint32_t rank = 0; rank < ranks; rank++)
        is_whole &= !wiring->executors[replica->number * ranks + rank].has_ended;
    require(world, !is_whole || !replica->is_lost,
            "stuck: replica %u has all its ranks, and does not serve", replica->number);
    require(world,
            !wiring->scheduler.failure ||
                wiring->coordinators[replica->number].state == STATE_STOPPED,
            "stuck: the engine has failed, and its ranks were not stopped");
}

void checks_run_at_rest(const struct world *world)
{
    const struct wiring *wiring = &world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++)
        return_check(world, &wiring->scheduler.replicas[i]);
    for (int class = 0; class < GRAMMAR_CLASSES; class ++)
        require(world, wiring->tokenizer.grammars.bytes[class] == 0,
                "stuck: every request has finished, but a grammar is held");
    for (const struct channel *channel = wiring->channels;
         channel < wiring->channels + wiring->channel_count; channel++)
        require(world, channel_depth(channel) == 0,
                "stuck: nobody is awake, and a message is unread");
}
