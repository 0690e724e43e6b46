/* The masker actor. text/grammar/ does the work. */
#include "actors/masker.h"

#include "runtime/integer.h"
#include "runtime/stage.h"

enum {
    CACHE_BYTES = 128 << 20,
};

void masker_init(struct masker *masker)
{
    const struct vocabulary *vocabulary = &masker->setting->vocabulary;
    struct mask_cache *cache = &masker->cache;
    cache->arena.allocator = masker->setting->allocator;
    cache->most_bytes = CACHE_BYTES;
    if (vocabulary->codec)
        cache->trie = (struct trie){
            codec_tokenizer(vocabulary->codec), codec_dialect(vocabulary->codec),
            .token_count = MIN(vocabulary->size, codec_token_count(vocabulary->codec))};
}

/* False if it is cold, and had to be left. */
static bool guide_answer(struct masker *masker, struct guide *guide, bool may_walk)
{
    enum mask_outcome outcome =
        mask_cache_fill(&masker->cache, &guide->order, may_walk, &guide->error);
    if (outcome == MASK_COLD)
        return false;
    const struct error *error = outcome == MASK_FAILED ? &guide->error : NULL;
    edge_send(masker->to_scheduler,
              (struct message){MESSAGE_MASKED, .guide = guide, .error = error});
    return true;
}

uint64_t masker_step(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct masker *masker = state;
    /* No more than were there at first, or warm ones could keep a cold one waiting for ever. */
    struct message message;
    for (uint32_t count = edge_depth(masker->from_scheduler);
         count > 0 && edge_receive(masker->from_scheduler, &message); count--) {
        if (guide_answer(masker, message.guide, false))
            continue;
        message.guide->next = NULL;
        *(masker->first_cold ? &masker->last_cold->next : &masker->first_cold) = message.guide;
        masker->last_cold = message.guide;
    }
    struct guide *cold = masker->first_cold;
    if (!cold)
        return ACTOR_IDLE;
    masker->first_cold = cold->next;
    guide_answer(masker, cold, true);
    return ACTOR_AGAIN;
}
