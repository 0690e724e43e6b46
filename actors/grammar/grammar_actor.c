/* The grammar actor actor. text/grammar/ does the work. */
#include "actors/grammar/grammar_actor.h"

#include "runtime/integer.h"
#include "runtime/stage.h"

/* Unfinished mask requests go back together, as each new MASK makes the scheduler wait a moment. */
#define EXPIRY_INTERVAL_NS (20 * NS_PER_MS)

enum {
    CACHE_BYTES = 128 << 20,
    /* In the cache's units of work, which take a few nanoseconds each. */
    SLICE_WORK = 1 << 16,
    QUICK_WORK = 1 << 12, /* what a mask request gets on arrival, without queueing */
};

void grammar_actor_init(struct grammar_actor *grammar_actor)
{
    const struct vocabulary *vocabulary = &grammar_actor->config->vocabulary;
    struct mask_cache *cache = &grammar_actor->cache;
    cache->arena.allocator = grammar_actor->config->allocator;
    cache->max_bytes = CACHE_BYTES;
    grammar_actor->queue.arena = &cache->arena;
    if (vocabulary->codec)
        cache->trie = (struct trie){
            codec_tokenizer(vocabulary->codec), codec_markup(vocabulary->codec),
            .token_count = MIN(vocabulary->size, codec_token_count(vocabulary->codec))};
}

static void mask_request_return(struct grammar_actor *grammar_actor,
                                struct mask_request *mask_request, enum mask_outcome outcome)
{
    mask_request->is_unfinished = outcome == MASK_UNFINISHED;
    if (!mask_request->is_unfinished)
        mask_request->query.cursor_ref.work = 0;
    const struct error *error = outcome == MASK_FAILED ? &mask_request->error : NULL;
    edge_send(grammar_actor->to_scheduler,
              (struct message){MESSAGE_MASKED, .mask_request = mask_request, .error = error});
}

static enum mask_outcome mask_request_work(struct grammar_actor *grammar_actor,
                                           struct mask_request *mask_request, uint64_t max_work,
                                           uint64_t *work)
{
    uint64_t before = grammar_actor->cache.work;
    enum mask_outcome outcome = mask_cache_fill(&grammar_actor->cache, &mask_request->query,
                                                max_work, &mask_request->error);
    *work = grammar_actor->cache.work - before;
    mask_request->query.cursor_ref.work += *work;
    /* One move of an automaton cannot be split. */
    mask_request->query.cursor_ref.has_slow_moves |= *work > max_work + SLICE_WORK;
    return outcome;
}

/* Returns how far the work went past what a mask request may have without queueing. */
static uint64_t mask_request_admit(struct grammar_actor *grammar_actor,
                                   struct mask_request *mask_request, bool may_try, uint64_t now_ns)
{
    const struct cursor_ref *mark = &mask_request->query.cursor_ref;
    uint64_t work = 0;
    enum mask_outcome outcome = MASK_UNFINISHED;
    if (may_try && mark->work == 0 && !mark->has_slow_moves)
        outcome = mask_request_work(grammar_actor, mask_request, QUICK_WORK, &work);
    uint64_t excess = work - MIN(work, 2 * (uint64_t)QUICK_WORK);
    if (outcome == MASK_UNFINISHED || excess > 0) {
        struct mask_account *flow =
            mask_queue_account(&grammar_actor->queue, mask_request->owner, now_ns);
        if (flow)
            mask_queue_charge(flow, work);
        if (flow && outcome == MASK_UNFINISHED) {
            mask_queue_add(flow, mask_request, now_ns);
            return excess;
        }
        if (!flow) {
            mask_request->error = error_out_of_memory;
            outcome = MASK_FAILED;
        }
    }
    mask_request_return(grammar_actor, mask_request, outcome);
    return excess;
}

static void slice_run(struct grammar_actor *grammar_actor, uint64_t now_ns)
{
    for (uint64_t done = 0, work; done < SLICE_WORK && grammar_actor->queue.root.waiting;
         done += work) {
        struct mask_turn turn = mask_queue_next(&grammar_actor->queue);
        enum mask_outcome outcome =
            mask_request_work(grammar_actor, turn.mask_request, SLICE_WORK, &work);
        mask_queue_charge(turn.flow, work);
        if (outcome == MASK_UNFINISHED)
            continue;
        mask_queue_remove(turn, now_ns);
        mask_request_return(grammar_actor, turn.mask_request, outcome);
    }
}

/* A request cannot finish, even if it is cancelled, while one of its mask requests is here. */
static void mask_requests_expire(struct grammar_actor *grammar_actor, uint64_t now_ns)
{
    if (now_ns - grammar_actor->expired_ns < EXPIRY_INTERVAL_NS)
        return;
    grammar_actor->expired_ns = now_ns;
    struct mask_request *next =
        mask_queue_expire(&grammar_actor->queue, now_ns - EXPIRY_INTERVAL_NS, now_ns);
    for (struct mask_request *mask_request; (mask_request = next);) {
        next = mask_request->next;
        mask_request_return(grammar_actor, mask_request, MASK_UNFINISHED);
    }
}

uint64_t grammar_actor_step(void *state, uint64_t now_ns)
{
    struct grammar_actor *grammar_actor = state;
    /* No more than were there at first, or warm ones could keep a cold one waiting for ever. */
    struct message message;
    uint64_t excess = 0;
    for (uint32_t count = edge_depth(grammar_actor->from_scheduler);
         count > 0 && edge_receive(grammar_actor->from_scheduler, &message); count--)
        excess +=
            mask_request_admit(grammar_actor, message.mask_request, excess < SLICE_WORK, now_ns);
    slice_run(grammar_actor, now_ns);
    mask_requests_expire(grammar_actor, now_ns);
    return grammar_actor->queue.root.waiting ? ACTOR_AGAIN : ACTOR_IDLE;
}
