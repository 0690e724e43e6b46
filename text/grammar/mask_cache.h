/* The masks of the grammars that are in use, shared by every request with the same grammar. A
 * sequence's state in its grammar is only a cache of its output: a dropped automaton is made again,
 * and consumes the output from its start.
 * If a query fails in a grammar that may be relaxed, its sequence follows the relaxed grammar from
 * then on.
 * Always: a mask, and any failure except a lack of memory, depend on the query alone.
 * Always: a query that is repeated is eventually filled. */
#pragma once

#include "text/grammar/mask_query.h"
#include "text/grammar/trie.h"

/* Before use, set the arena's allocator, the trie's tokenizer, markup and token count, and
 * `max_bytes`. That limit covers every automaton and mask, and is exceeded only if one query alone
 * needs more. */
struct mask_cache {
    struct arena arena; /* holds the trie; the caller may use it too */
    struct trie trie;
    size_t max_bytes;

    size_t bytes;
    uint64_t work; /* the total so far, in units of about one node of a vocabulary walk */
    uint64_t uses;
    struct buffer entries;
    double priority_floor;
    /* One cursor with an unfinished mask is never evicted, so that it always finishes. */
    struct {
        uint64_t cursor; /* or 0 */
        uint64_t serial;
        uint64_t last_use;
        uint32_t expiries; /* consecutive expiries */
    } pinned;
};

/* Does about `max_work`, or a little more, and always makes progress. */
enum mask_outcome mask_cache_fill(struct mask_cache *cache, struct mask_query *query,
                                  uint64_t max_work, struct error *error);
void mask_cache_free(struct mask_cache *cache);
