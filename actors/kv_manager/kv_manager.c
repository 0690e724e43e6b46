/* The KV manager actor, which answers each message. reserve.c does the work for RESERVE. */
#include "actors/kv_manager/kv_manager.h"

#include "actors/kv_manager/reserve.h"
#include "runtime/actor_thread.h"

bool kv_manager_init(struct kv_manager *manager, const struct actor_config *config,
                     struct kv_manager_channels channels, struct trace_track *track,
                     struct arena *arena)
{
    const struct limits *limits = &config->limits;
    *manager = (struct kv_manager){.config = config, .channels = channels, .track = track};
    struct kv_cache_config kv = {
        .layout = limits_cache_layout(&limits->device),
        .blocks = limits_pool_blocks(limits),
        .max_sequences = limits->device.max_batch,
        .max_tokens = limits->device.max_context,
    };
    return kv_cache_init(&manager->kv, arena, &kv) &&
           swap_space_init(&manager->swap, arena, &manager->kv.layout,
                           limits_swap_pool_blocks(limits));
}

/* Converts pool blocks to the blocks of all layers that the statistics count. It rounds up, so one
 * leaked block shows. */
static uint32_t user_blocks(const struct kv_manager *manager, uint64_t blocks)
{
    return (uint32_t)divide_up(blocks, manager->kv.layout.count);
}

static struct message reserve_handle(struct kv_manager *manager, struct block_batch *batch)
{
    switch (reserve_batch(&manager->kv, &manager->swap, batch,
                          manager->config->limits.device.step_tokens)) {
    case RESERVE_GRANTED:
        return (struct message){MESSAGE_GRANTED, .granted = {batch}};
    case RESERVE_RESUMABLE:
        return (struct message){MESSAGE_RESUMABLE, .resumable = {batch}};
    default:
        return (struct message){MESSAGE_DENIED, .denied = {batch}};
    }
}

static struct message preempt_handle(struct kv_manager *manager, struct preempt_payload preempt)
{
    const struct block_request *request = preempt.request;
    uint32_t held = manager->swap.pool.held;
    struct swap swap = {0};
    if (preempt.prefers_swap)
        swap = swap_space_copy_out(&manager->swap, &manager->kv.sequences[request->slot],
                                   request->planned);
    stat_add(&manager->config->stats->swapped_blocks,
             user_blocks(manager, manager->swap.pool.held - held));
    block_tables_release(&manager->kv, request);
    return (struct message){MESSAGE_PREEMPTED, .preempted = {swap}};
}

/* Rebuilds the tables of the sequence that the last RESERVE probed, and so is known to fit. It goes
 * on from the end of `swap`, or from a prefix hit if that is longer. */
static struct message resume(struct kv_manager *manager, const struct block_request *request,
                             struct swap swap)
{
    struct kv_cache *kv = &manager->kv;
    struct kv_sequence *sequence = &kv->sequences[request->slot];
    uint32_t restored = block_tables_open(kv, request, swap);
    kv_cache_grow(
        kv, sequence,
        length_to_allocate_now(request, restored, manager->config->limits.device.step_tokens));
    swap_space_copy_in(&manager->swap, sequence, swap);
    return (struct message){MESSAGE_RESUMED, .resumed = {restored}};
}

static struct message reply_to(struct kv_manager *manager, struct message message)
{
    switch (message.kind) {
    case MESSAGE_RESERVE:
        return reserve_handle(manager, message.reserve.batch);
    case MESSAGE_PREEMPT:
        return preempt_handle(manager, message.preempt);
    case MESSAGE_RECOMPUTE:
        return resume(manager, message.recompute.request, (struct swap){0});
    case MESSAGE_SWAP_IN:
        return resume(manager, message.swap_in.request, message.swap_in.request->swap);
    default: /* KV_INVALIDATE */
        kv_cache_invalidate(&manager->kv);
        swap_space_reset(&manager->swap);
        return (struct message){.kind = MESSAGE_KV_INVALIDATED};
    }
}

static void stat_publish(const struct kv_manager *manager, const char *name,
                         _Atomic uint64_t *total, uint32_t *reported, uint32_t blocks)
{
    uint32_t part = user_blocks(manager, blocks);
    stat_add(total, (uint64_t)part - *reported);
    *reported = part;
    trace_counter(manager->track, name, *total);
}

static void stats_publish(struct kv_manager *manager)
{
    struct stats *stats = manager->config->stats;
    const struct block_pool *pool = &manager->kv.pool;
    stat_publish(manager, "KV blocks cached", &stats->kv_blocks_cached, &manager->reported.cached,
                 pool->cached);
    stat_publish(manager, "swap blocks held", &stats->swap_blocks_held, &manager->reported.swapped,
                 manager->swap.pool.held);
    stat_publish(manager, "KV blocks held", &stats->kv_blocks_held, &manager->reported.held,
                 pool->held);
}

uint64_t kv_manager_run_once(void *actor, uint64_t now_ns)
{
    (void)now_ns;
    struct kv_manager *manager = actor;
    struct message message;
    while (channel_receive(manager->channels.from_scheduler, &message)) {
        struct message reply = reply_to(manager, message);
        reply.id = message.id;
        stats_publish(manager);
        channel_send(manager->channels.to_scheduler, reply);
    }
    return ACTOR_IDLE;
}
