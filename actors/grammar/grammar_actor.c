/* The masker actor. text/grammar/ does the work. */
#include "actors/grammar/grammar_actor.h"

#include "runtime/integer.h"
#include "runtime/stage.h"

/* Unfinished guides go back together, as each new MASK makes the scheduler wait a moment. */
#define EXPIRY_INTERVAL_NS (20 * NS_PER_MS)

enum {
    CACHE_BYTES = 128 << 20,
    /* In the cache's units of work, which take a few nanoseconds each. */
    SLICE_WORK = 1 << 16,
    QUICK_WORK = 1 << 12, /* what a guide gets on arrival, without queueing */
};

void masker_init(struct masker *masker)
{
    const struct vocabulary *vocabulary = &masker->setting->vocabulary;
    struct mask_cache *cache = &masker->cache;
    cache->arena.allocator = masker->setting->allocator;
    cache->most_bytes = CACHE_BYTES;
    masker->queue.arena = &cache->arena;
    if (vocabulary->codec)
        cache->trie = (struct trie){
            codec_tokenizer(vocabulary->codec), codec_dialect(vocabulary->codec),
            .token_count = MIN(vocabulary->size, codec_token_count(vocabulary->codec))};
}

static void guide_return(struct masker *masker, struct guide *guide, enum mask_outcome outcome)
{
    guide->is_unfinished = outcome == MASK_UNFINISHED;
    if (!guide->is_unfinished)
        guide->order.bookmark.work = 0;
    const struct error *error = outcome == MASK_FAILED ? &guide->error : NULL;
    edge_send(masker->to_scheduler,
              (struct message){MESSAGE_MASKED, .guide = guide, .error = error});
}

static enum mask_outcome guide_work(struct masker *masker, struct guide *guide, uint64_t most_work,
                                    uint64_t *work)
{
    uint64_t before = masker->cache.work;
    enum mask_outcome outcome =
        mask_cache_fill(&masker->cache, &guide->order, most_work, &guide->error);
    *work = masker->cache.work - before;
    guide->order.bookmark.work += *work;
    /* One move of an automaton cannot be split. */
    guide->order.bookmark.has_slow_moves |= *work > most_work + SLICE_WORK;
    return outcome;
}

/* Returns how far the work went past what a guide may have without queueing. */
static uint64_t guide_admit(struct masker *masker, struct guide *guide, bool may_try,
                            uint64_t now_ns)
{
    const struct bookmark *mark = &guide->order.bookmark;
    uint64_t work = 0;
    enum mask_outcome outcome = MASK_UNFINISHED;
    if (may_try && mark->work == 0 && !mark->has_slow_moves)
        outcome = guide_work(masker, guide, QUICK_WORK, &work);
    uint64_t excess = work - MIN(work, 2 * (uint64_t)QUICK_WORK);
    if (outcome == MASK_UNFINISHED || excess > 0) {
        struct mask_account *flow = mask_queue_account(&masker->queue, guide->owner, now_ns);
        if (flow)
            mask_queue_charge(flow, work);
        if (flow && outcome == MASK_UNFINISHED) {
            mask_queue_add(flow, guide, now_ns);
            return excess;
        }
        if (!flow) {
            guide->error = error_out_of_memory;
            outcome = MASK_FAILED;
        }
    }
    guide_return(masker, guide, outcome);
    return excess;
}

static void slice_run(struct masker *masker, uint64_t now_ns)
{
    for (uint64_t done = 0, work; done < SLICE_WORK && masker->queue.root.waiting; done += work) {
        struct mask_turn turn = mask_queue_next(&masker->queue);
        enum mask_outcome outcome = guide_work(masker, turn.guide, SLICE_WORK, &work);
        mask_queue_charge(turn.flow, work);
        if (outcome == MASK_UNFINISHED)
            continue;
        mask_queue_remove(turn, now_ns);
        guide_return(masker, turn.guide, outcome);
    }
}

/* A request cannot finish, even if it is cancelled, while one of its guides is here. */
static void guides_expire(struct masker *masker, uint64_t now_ns)
{
    if (now_ns - masker->expired_ns < EXPIRY_INTERVAL_NS)
        return;
    masker->expired_ns = now_ns;
    struct guide *next = mask_queue_expire(&masker->queue, now_ns - EXPIRY_INTERVAL_NS, now_ns);
    for (struct guide *guide; (guide = next);) {
        next = guide->next;
        guide_return(masker, guide, MASK_UNFINISHED);
    }
}

uint64_t masker_step(void *state, uint64_t now_ns)
{
    struct masker *masker = state;
    /* No more than were there at first, or warm ones could keep a cold one waiting for ever. */
    struct message message;
    uint64_t excess = 0;
    for (uint32_t count = edge_depth(masker->from_scheduler);
         count > 0 && edge_receive(masker->from_scheduler, &message); count--)
        excess += guide_admit(masker, message.guide, excess < SLICE_WORK, now_ns);
    slice_run(masker, now_ns);
    guides_expire(masker, now_ns);
    return masker->queue.root.waiting ? ACTOR_AGAIN : ACTOR_IDLE;
}
