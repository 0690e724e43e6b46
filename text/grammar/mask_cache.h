/* The masks of the grammars that are in use, shared by every request with the same grammar.
 * Output is the truth, and a place in a grammar a cache of it: an automaton that has been dropped
 * is made again, and fed the output from its start. */
#pragma once

#include "text/grammar/automaton.h"

enum {
    MASK_CACHE_GRAMMARS = 256,
};

/* How far one sequence has been followed. Zero at first. */
struct bookmark {
    uint64_t serial; /* of the automaton */
    uint32_t state;
    uint32_t token_count;
};

struct mask_order {
    const struct grammar *grammar;
    const int32_t *output; /* so far */
    uint32_t output_count;
    const int32_t *end_tokens; /* allowed exactly when the text may end */
    uint32_t end_token_count;
    struct bookmark bookmark;
    uint32_t *mask; /* a bit for each of the trie's tokens */
};

/* Set the arena's allocator, all of the trie but its nodes, and `most_bytes`. */
struct mask_cache {
    struct arena arena;
    struct trie trie;
    size_t most_bytes;
    struct cached_automaton {
        struct automaton *automaton;
        uint64_t serial;
        uint64_t last_use;
    } entries[MASK_CACHE_GRAMMARS];
    uint64_t uses;
};

enum mask_outcome {
    MASK_MADE,
    MASK_COLD, /* it takes a walk of the vocabulary, or more, and that was not allowed */
    MASK_FAILED,
};

enum mask_outcome mask_cache_fill(struct mask_cache *cache, struct mask_order *order, bool may_walk,
                                  struct error *error);
void mask_cache_free(struct mask_cache *cache);
