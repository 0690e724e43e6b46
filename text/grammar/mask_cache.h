/* The masks of the grammars that are in use, shared by every request with the same grammar.
 * Output is the truth, and a place in a grammar a cache of it: an automaton that has been dropped
 * is made again, and fed the output from its start.
 * Always: a mask, and any failure but a lack of memory, depend on the order alone.
 * Always: an order that is given again and again is filled in the end. */
#pragma once

#include "text/grammar/mask_query.h"
#include "text/grammar/trie.h"

/* Set the arena's allocator, the trie's tokenizer, dialect and token count, and `most_bytes`. That
 * covers every automaton and mask. It is passed only if it has no room for one order's own. */
struct mask_cache {
    struct arena arena; /* holds the trie; the caller may use it too */
    struct trie trie;
    size_t max_bytes;

    size_t bytes;
    uint64_t work; /* all so far, in units of about one node of a vocabulary walk */
    uint64_t uses;
    struct buffer entries;
    double priority_floor;
    /* One cursor with an unfinished mask is never evicted, so that it gets to the end. */
    struct {
        uint64_t cursor; /* or 0 */
        uint64_t serial;
        uint64_t last_use;
        uint32_t expiries; /* in a row */
    } pinned;
};

/* Does about `most_work`, or a little more, and always gets somewhere. */
enum mask_outcome mask_cache_fill(struct mask_cache *cache, struct mask_query *query,
                                  uint64_t max_work, struct error *error);
void mask_cache_free(struct mask_cache *cache);
