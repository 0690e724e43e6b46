/* Evicts by GreedyDual-Size: an entry's priority is the inverse of its size, above a floor that
 * rises with each eviction. While large entries hold over half of the total allowed, only they are
 * evicted. An evicted entry is first trimmed, and is dropped if it is not used before its next
 * eviction. */
#include "text/grammar/mask_cache.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/cached_automaton.h"

enum {
    /* In sixteenths of the cache. SHARE_OF_ALL leaves room for one query's growth and for a
     * trim. */
    SHARE_OF_ALL = 12,
    SHARE_OF_ONE = 6,
    SHARE_OF_SMALL = 1, /* the most that a small entry takes, and that a trim keeps */
    /* A pin expires if its sequence sends none of this many queries. Each expiry doubles the
     * number. */
    PIN_TIMEOUT_QUERIES = 64,
    PIN_MAX_DOUBLINGS = 14,
    WORK_PER_QUERY = 32,
    BYTES_PER_WORK = 16, /* bytes copied or compared for one unit of work */
    /* No token may open an array or object this deep. That is far from where a state would fail to
     * fit, even after one more token of brackets. */
    MAX_VALUE_DEPTH = 1000,
};

struct entry {
    struct cached_automaton *cached; /* or NULL */
    uint64_t hash;
    uint64_t serial;
    size_t bytes;
    double priority;
    bool is_trimmed;
};

static struct entry *entries_begin(const struct mask_cache *cache)
{
    return (struct entry *)cache->entries.bytes;
}

static size_t entries_count(const struct mask_cache *cache)
{
    return cache->entries.size / sizeof(struct entry);
}

static size_t share_bytes(const struct mask_cache *cache, size_t sixteenths)
{
    return cache->max_bytes / 16 * sixteenths;
}

/* ---- Eviction ---- */

static void entry_drop(struct mask_cache *cache, struct entry *entry)
{
    cached_automaton_free(entry->cached);
    cache->bytes -= entry->bytes;
    *entry = (struct entry){0};
}

void mask_cache_free(struct mask_cache *cache)
{
    for (size_t i = 0; i < entries_count(cache); i++)
        entry_drop(cache, &entries_begin(cache)[i]);
    if (cache->entries.bytes)
        buffer_free(&cache->entries);
    arena_free(&cache->arena);
}

static void entry_weigh(struct mask_cache *cache, struct entry *entry)
{
    cache->bytes -= entry->bytes;
    entry->bytes =
        cached_automaton_bytes(entry->cached) + grammar_bytes(entry->cached->automaton.grammar);
    cache->bytes += entry->bytes;
    entry->priority = cache->priority_floor + 1 / (double)entry->bytes;
}

static void entry_trim(struct mask_cache *cache, struct entry *entry)
{
    size_t max_bytes = MIN(entry->bytes / 2, share_bytes(cache, SHARE_OF_SMALL));
    entry->is_trimmed = true;
    if (cached_automaton_trim(entry->cached, &cache->trie, cache->pinned.cursor, max_bytes))
        entry_weigh(cache, entry);
    else
        entry_drop(cache, entry);
}

static struct entry *victim_choose(const struct mask_cache *cache)
{
    struct entry *lowest = NULL;
    struct entry *lowest_large = NULL;
    size_t large_bytes = 0;
    for (size_t i = 0; i < entries_count(cache); i++) {
        struct entry *each = &entries_begin(cache)[i];
        if (!each->cached || (each->is_trimmed && each->serial == cache->pinned.serial))
            continue;
        if (!lowest || each->priority < lowest->priority)
            lowest = each;
        if (each->bytes <= share_bytes(cache, SHARE_OF_SMALL))
            continue;
        large_bytes += each->bytes;
        if (!lowest_large || each->priority < lowest_large->priority)
            lowest_large = each;
    }
    return large_bytes > share_bytes(cache, SHARE_OF_ALL) / 2 ? lowest_large : lowest;
}

static void room_make(struct mask_cache *cache, size_t wanted)
{
    for (struct entry *victim; cache->bytes + wanted > share_bytes(cache, SHARE_OF_ALL) &&
                               (victim = victim_choose(cache));) {
        cache->priority_floor = MAX(cache->priority_floor, victim->priority);
        if (victim->is_trimmed)
            entry_drop(cache, victim);
        else
            entry_trim(cache, victim);
    }
}

/* The cache is not told when the pinned sequence ends, so a pin must expire. */
static void pin_update(struct mask_cache *cache, const struct cursor_ref *ref, bool is_unfinished)
{
    uint64_t timeout = (uint64_t)PIN_TIMEOUT_QUERIES
                       << MIN(cache->pinned.expiries, PIN_MAX_DOUBLINGS);
    bool is_holder = cache->pinned.cursor == ref->cursor;
    bool has_expired = cache->pinned.cursor && cache->uses - cache->pinned.last_use > timeout;
    if (is_holder && !is_unfinished) {
        memset(&cache->pinned, 0, sizeof cache->pinned);
    } else if (is_unfinished && (is_holder || has_expired || !cache->pinned.cursor)) {
        cache->pinned.expiries += has_expired && !is_holder;
        cache->pinned.cursor = ref->cursor;
        cache->pinned.serial = ref->serial;
        cache->pinned.last_use = cache->uses;
    }
}

/* ---- Queries ---- */

static struct entry *entry_find(struct mask_cache *cache, const struct mask_query *query)
{
    struct entry *entries = entries_begin(cache);
    const struct cursor_ref *ref = &query->cursor_ref;
    if (ref->serial && entries[ref->entry].serial == ref->serial)
        return &entries[ref->entry];
    size_t size = grammar_bytes(query->grammar);
    for (size_t i = 0; i < entries_count(cache); i++) {
        if (!entries[i].cached || entries[i].hash != query->grammar->hash ||
            entries[i].cached->automaton.is_relaxed != ref->is_relaxed)
            continue;
        const struct grammar *held = entries[i].cached->automaton.grammar;
        cache->work += size / BYTES_PER_WORK;
        if (grammar_bytes(held) == size && memcmp(held, query->grammar, size) == 0)
            return &entries[i];
    }
    return NULL;
}

/* NULL if memory ran out. */
static struct entry *entry_add(struct mask_cache *cache, const struct mask_query *query)
{
    const struct grammar *grammar = query->grammar;
    cache->arena.failed = cache->entries.failed = false; /* each query may try again */
    cache->entries.allocator = cache->arena.allocator;
    if (!cache->trie.nodes && !trie_build(&cache->trie, &cache->arena))
        return NULL;
    room_make(cache, grammar_bytes(grammar));
    size_t empty = 0;
    while (empty < entries_count(cache) && entries_begin(cache)[empty].cached)
        empty++;
    if (empty == entries_count(cache) &&
        !buffer_append(&cache->entries, &(struct entry){0}, sizeof(struct entry)))
        return NULL;
    cache->work += grammar_bytes(grammar) / BYTES_PER_WORK;
    struct cached_automaton *cached =
        cached_automaton_new(grammar, &cache->trie, cache->arena.allocator);
    if (!cached)
        return NULL;
    cached->automaton.is_relaxed = query->cursor_ref.is_relaxed;
    struct entry *entry = &entries_begin(cache)[empty];
    *entry = (struct entry){cached, grammar->hash, .serial = cache->uses};
    return entry;
}

/* NULL if memory ran out. */
static struct cursor *cursor_prepare(struct mask_cache *cache, const struct entry *entry,
                                     struct cursor_ref *ref)
{
    struct cursor *cursor = cursor_find(entry->cached, ref->cursor);
    if (!cursor) {
        cursor = cursor_add(entry->cached, cache->uses);
        ref->cursor = cache->uses;
    }
    ref->serial = entry->serial;
    ref->entry = (uint32_t)(entry - entries_begin(cache));
    if (cursor)
        cursor->last_use = cache->uses;
    return cursor;
}

static bool is_at_max_depth(const struct automaton *a, uint32_t state)
{
    return set_info(&a->store, state)->depth >= MAX_VALUE_DEPTH;
}

static bool mask_write(const struct trie *trie, const struct mask_query *query,
                       const uint32_t *mask, const struct automaton *a, uint32_t state,
                       struct error *error)
{
    size_t words = divide_up(trie->token_count, 32);
    memcpy(query->mask, mask, words * sizeof *mask);
    bool is_deep = is_at_max_depth(a, state);
    for (size_t i = 0; is_deep && i < words; i++)
        query->mask[i] &= ~trie->opening_tokens[i];
    bool may_end = automaton_accepts(a, state);
    for (uint32_t i = 0; i < query->end_token_count; i++) {
        uint32_t token = (uint32_t)query->end_tokens[i];
        uint32_t bit = 1U << token % 32;
        if (token < trie->token_count)
            query->mask[token / 32] = (query->mask[token / 32] & ~bit) | (may_end ? bit : 0);
    }
    for (size_t i = 0; i < words; i++) {
        if (query->mask[i])
            return true;
    }
    if (is_deep)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "the output is nested %d levels deep, which is the limit, and its schema "
                         "needs another level",
                         MAX_VALUE_DEPTH);
    return error_set(error, TROUPE_UNSUPPORTED,
                     "the model has no token that could continue the output in the form asked for");
}

static bool mask_is_full(const struct trie *trie, const uint32_t *mask)
{
    uint32_t common = UINT32_MAX;
    for (uint32_t i = 0; i < trie->token_count / 32; i++)
        common &= mask[i];
    uint32_t rest = trie->token_count % 32;
    return common == UINT32_MAX &&
           (rest == 0 || (~mask[trie->token_count / 32] << (32 - rest)) == 0);
}

/* `cursor` is a copy, since the drafts may be wrong. A fault ends the count, and is reported only
 * if the output does come that way. */
static uint32_t free_drafts_count(struct cached_automaton *cached, struct cursor cursor,
                                  const struct trie *trie, const struct mask_query *query,
                                  uint64_t work_end)
{
    struct automaton *a = &cached->automaton;
    struct error error;
    cursor.token_count = 0;
    for (uint32_t count = 0; count < query->draft_count; count++) {
        uint32_t before = cursor.state;
        const uint32_t *bits;
        if (cursor_advance(cached, &cursor, trie, query->drafts, count + 1, work_end, &error) !=
            MASK_MADE)
            return count;
        if (cursor.state != before &&
            !(automaton_accepts(a, cursor.state) && !is_at_max_depth(a, cursor.state) &&
              mask_make(a, cursor.state, trie, work_end, &bits, &error) == MASK_MADE &&
              mask_is_full(trie, bits)))
            return count;
    }
    return query->draft_count;
}

static enum mask_outcome entry_fill(struct mask_cache *cache, const struct entry *entry,
                                    struct mask_query *query, uint64_t max_work,
                                    struct error *error)
{
    struct automaton *a = &entry->cached->automaton;
    struct cursor *cursor = cursor_prepare(cache, entry, &query->cursor_ref);
    if (!cursor) {
        *error = error_out_of_memory;
        return MASK_FAILED;
    }
    uint64_t work_end = a->store.work + MIN(max_work, UINT64_MAX - a->store.work);
    const uint32_t *bits = NULL;
    enum mask_outcome outcome = cursor_advance(entry->cached, cursor, &cache->trie, query->output,
                                               query->output_count, work_end, error);
    if (outcome == MASK_MADE)
        outcome = mask_make(a, cursor->state, &cache->trie, work_end, &bits, error);
    if (outcome != MASK_MADE)
        return outcome;
    if (!mask_write(&cache->trie, query, bits, a, cursor->state, error))
        return MASK_FAILED;
    query->free_count = 0;
    if (mask_is_full(&cache->trie, query->mask))
        query->free_count =
            1 + free_drafts_count(entry->cached, *cursor, &cache->trie, query, work_end);
    return MASK_MADE;
}

enum mask_outcome mask_cache_fill(struct mask_cache *cache, struct mask_query *query,
                                  uint64_t max_work, struct error *error)
{
    cache->uses++;
    struct entry *entry = entry_find(cache, query);
    if (!entry && !(entry = entry_add(cache, query))) {
        *error = error_out_of_memory;
        return MASK_FAILED;
    }
    const struct item_store *store = &entry->cached->automaton.store;
    uint64_t work_before = store->work;
    enum mask_outcome outcome = entry_fill(cache, entry, query, max_work, error);
    cache->work += store->work - work_before + WORK_PER_QUERY;
    if (outcome == MASK_MADE)
        cache->work += cache->trie.token_count / 8 / BYTES_PER_WORK;
    pin_update(cache, &query->cursor_ref, outcome == MASK_UNFINISHED);
    entry->is_trimmed = false;
    entry_weigh(cache, entry);
    if (store->failed)
        entry_drop(cache, entry);
    else if (cached_automaton_bytes(entry->cached) > share_bytes(cache, SHARE_OF_ONE))
        entry_trim(cache, entry);
    room_make(cache, 0);
    if (outcome != MASK_FAILED || error->status == TROUPE_NO_MEMORY || !query->grammar->may_relax ||
        query->cursor_ref.is_relaxed)
        return outcome;
    query->cursor_ref = (struct cursor_ref){.is_relaxed = true};
    return MASK_UNFINISHED;
}
