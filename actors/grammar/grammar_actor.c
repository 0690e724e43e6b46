/* The grammar actor, which divides its time among the mask requests. text/grammar/ does the work.
 */
#include "actors/grammar/grammar_actor.h"

#include "runtime/actor_thread.h"
#include "runtime/integer.h"

/* Unfinished requests are returned together, since each new MASK makes the scheduler wait briefly.
 */
#define EXPIRY_INTERVAL_NS (20 * NS_PER_MS)

enum {
    CACHE_BYTES = 128 << 20,
    /* In the mask cache's units of work, which take a few nanoseconds each. */
    QUANTUM_WORK = 1 << 16,
    QUICK_WORK = 1 << 12, /* for a new request, before it has to queue */
};

void grammar_actor_init(struct grammar_actor *actor, const struct actor_config *config,
                        struct grammar_actor_channels channels)
{
    *actor = (struct grammar_actor){.config = config, .channels = channels};
    const struct vocabulary *vocabulary = &actor->config->vocabulary;
    struct mask_cache *cache = &actor->cache;
    cache->arena.allocator = actor->config->allocator;
    cache->max_bytes = CACHE_BYTES;
    actor->queue.arena = &cache->arena;
    if (vocabulary->codec)
        cache->trie = (struct trie){
            codec_tokenizer(vocabulary->codec), codec_markup(vocabulary->codec),
            .token_count = MIN(vocabulary->size, codec_token_count(vocabulary->codec))};
}

static void mask_request_return(struct grammar_actor *actor, struct mask_request *request,
                                enum mask_outcome outcome)
{
    if (outcome != MASK_UNFINISHED)
        request->query.cursor_ref.work = 0;
    channel_send(actor->channels.to_scheduler,
                 (struct message){MESSAGE_MASKED, .masked = {request, outcome}});
}

static enum mask_outcome mask_request_work(struct grammar_actor *actor,
                                           struct mask_request *request, uint64_t max_work,
                                           uint64_t *work)
{
    uint64_t before = actor->cache.work;
    enum mask_outcome outcome =
        mask_cache_fill(&actor->cache, &request->query, max_work, &request->error);
    *work = actor->cache.work - before;
    request->query.cursor_ref.work += *work;
    /* One move of an automaton cannot be split. */
    request->query.cursor_ref.has_slow_moves |= *work > max_work + QUANTUM_WORK;
    return outcome;
}

/* Returns how much more work was done than a request may have without queueing. */
static uint64_t mask_request_receive(struct grammar_actor *actor, struct mask_request *request,
                                     bool may_try, uint64_t now_ns)
{
    const struct cursor_ref *cursor = &request->query.cursor_ref;
    uint64_t work = 0;
    enum mask_outcome outcome = MASK_UNFINISHED;
    if (may_try && cursor->work == 0 && !cursor->has_slow_moves)
        outcome = mask_request_work(actor, request, QUICK_WORK, &work);
    uint64_t excess = work - MIN(work, 2 * (uint64_t)QUICK_WORK);
    if (outcome == MASK_UNFINISHED || excess > 0) {
        struct mask_account *flow = mask_queue_account(&actor->queue, request->owner, now_ns);
        if (flow)
            mask_queue_charge(flow, work);
        if (flow && outcome == MASK_UNFINISHED) {
            mask_queue_add(flow, request, now_ns);
            return excess;
        }
        if (!flow) {
            request->error = error_out_of_memory;
            outcome = MASK_FAILED;
        }
    }
    mask_request_return(actor, request, outcome);
    return excess;
}

static void quantum_run(struct grammar_actor *actor, uint64_t now_ns)
{
    for (uint64_t done = 0, work; done < QUANTUM_WORK && actor->queue.root.waiting; done += work) {
        struct queued_mask queued = mask_queue_next(&actor->queue);
        enum mask_outcome outcome = mask_request_work(actor, queued.request, QUANTUM_WORK, &work);
        mask_queue_charge(queued.flow, work);
        if (outcome == MASK_UNFINISHED)
            continue;
        mask_queue_remove(queued, now_ns);
        mask_request_return(actor, queued.request, outcome);
    }
}

/* A request cannot finish, even if it is cancelled, while one of its mask requests is here. */
static void mask_requests_expire(struct grammar_actor *actor, uint64_t now_ns)
{
    if (now_ns - actor->expired_ns < EXPIRY_INTERVAL_NS)
        return;
    actor->expired_ns = now_ns;
    struct mask_request *next =
        mask_queue_expire(&actor->queue, now_ns - EXPIRY_INTERVAL_NS, now_ns);
    for (struct mask_request *request; (request = next);) {
        next = request->next;
        mask_request_return(actor, request, MASK_UNFINISHED);
    }
}

uint64_t grammar_actor_run_once(void *state, uint64_t now_ns)
{
    struct grammar_actor *actor = state;
    /* Read only what has come so far, or cached masks could keep the queue waiting for ever. */
    struct message message;
    uint64_t excess = 0;
    for (uint32_t count = channel_depth(actor->channels.from_scheduler);
         count > 0 && channel_receive(actor->channels.from_scheduler, &message); count--)
        excess += mask_request_receive(actor, message.mask.request, excess < QUANTUM_WORK, now_ns);
    quantum_run(actor, now_ns);
    mask_requests_expire(actor, now_ns);
    return actor->queue.root.waiting ? ACTOR_AGAIN : ACTOR_IDLE;
}
