/* Drops the automaton that was used longest ago, when there are too many or they are too large. */
#include "text/grammar/mask_cache.h"

#include <string.h>

#include "runtime/integer.h"

static void entry_drop(struct cached_automaton *entry)
{
    automaton_free(entry->automaton);
    *entry = (struct cached_automaton){0};
}

void mask_cache_free(struct mask_cache *cache)
{
    for (size_t i = 0; i < MASK_CACHE_GRAMMARS; i++)
        entry_drop(&cache->entries[i]);
    arena_free(&cache->arena);
}

static bool grammars_are_equal(const struct grammar *a, const struct grammar *b)
{
    return a->hash == b->hash && grammar_bytes(a) == grammar_bytes(b) &&
           memcmp(a, b, grammar_bytes(a)) == 0;
}

static struct cached_automaton *entry_find(struct mask_cache *cache, const struct mask_order *order)
{
    for (struct cached_automaton *each = cache->entries;
         each < cache->entries + MASK_CACHE_GRAMMARS; each++) {
        if (each->automaton &&
            (each->serial == order->bookmark.serial ||
             grammars_are_equal(automaton_grammar(each->automaton), order->grammar)))
            return each;
    }
    return NULL;
}

/* Returns an entry that is empty. */
static struct cached_automaton *room_make(struct mask_cache *cache)
{
    for (;;) {
        struct cached_automaton *oldest = NULL;
        struct cached_automaton *empty = NULL;
        size_t bytes = 0;
        for (struct cached_automaton *each = cache->entries;
             each < cache->entries + MASK_CACHE_GRAMMARS; each++) {
            bytes += each->automaton ? automaton_bytes(each->automaton) : 0;
            if (!each->automaton)
                empty = each;
            else if (!oldest || each->last_use < oldest->last_use)
                oldest = each;
        }
        if (!oldest || (empty && bytes <= cache->most_bytes))
            return empty;
        entry_drop(oldest);
    }
}

static struct cached_automaton *entry_prepare(struct mask_cache *cache,
                                              const struct mask_order *order)
{
    if (!cache->trie.nodes) {
        arena_free(&cache->arena); /* which forgets an earlier failure */
        if (!trie_build(&cache->trie, &cache->arena))
            return NULL;
    }
    struct cached_automaton *empty = room_make(cache);
    struct cached_automaton *entry = entry_find(cache, order);
    if (entry)
        return entry;
    *empty = (struct cached_automaton){automaton_new(order->grammar, cache->arena.allocator),
                                       .serial = ++cache->uses};
    return empty->automaton ? empty : NULL;
}

static bool bookmark_advance(const struct mask_cache *cache, const struct cached_automaton *entry,
                             struct mask_order *order, struct error *error)
{
    struct bookmark *mark = &order->bookmark;
    if (mark->serial != entry->serial) {
        *mark = (struct bookmark){.serial = entry->serial};
        if (!automaton_start(entry->automaton, &mark->state, error))
            return false;
    }
    for (; mark->token_count < order->output_count; mark->token_count++) {
        size_t size;
        const uint8_t *bytes = trie_spelling(&cache->trie, order->output[mark->token_count], &size);
        if (!bytes)
            mark->state = STATE_DEAD;
        else if (!automaton_feed(entry->automaton, &mark->state, bytes, size, error))
            return false;
    }
    return true;
}

static bool mask_write(const struct trie *trie, const struct mask_order *order,
                       const uint32_t *mask, bool may_end, struct error *error)
{
    size_t words = divide_up(trie->token_count, 32);
    memcpy(order->mask, mask, words * sizeof *mask);
    for (uint32_t i = 0; i < order->end_token_count; i++) {
        uint32_t token = (uint32_t)order->end_tokens[i];
        uint32_t bit = 1U << token % 32;
        if (token < trie->token_count)
            order->mask[token / 32] = (order->mask[token / 32] & ~bit) | (may_end ? bit : 0);
    }
    for (size_t i = 0; i < words; i++) {
        if (order->mask[i])
            return true;
    }
    return error_set(error, TROUPE_UNSUPPORTED,
                     "the model has no token that could continue the output in the form asked for");
}

enum mask_outcome mask_cache_fill(struct mask_cache *cache, struct mask_order *order, bool may_walk,
                                  struct error *error)
{
    struct cached_automaton *entry =
        may_walk ? entry_prepare(cache, order) : entry_find(cache, order);
    if (!entry && may_walk)
        *error = error_out_of_memory;
    if (!entry)
        return may_walk ? MASK_FAILED : MASK_COLD;
    entry->last_use = ++cache->uses;
    bool is_followed = bookmark_advance(cache, entry, order, error);
    uint32_t state = order->bookmark.state;
    if (is_followed && !may_walk && !automaton_has_mask(entry->automaton, state))
        return MASK_COLD;
    const uint32_t *mask =
        is_followed ? automaton_mask(entry->automaton, state, &cache->trie, error) : NULL;
    if (!mask) {
        entry_drop(entry);
        return MASK_FAILED;
    }
    bool may_end = automaton_accepts(entry->automaton, state);
    return mask_write(&cache->trie, order, mask, may_end, error) ? MASK_MADE : MASK_FAILED;
}
