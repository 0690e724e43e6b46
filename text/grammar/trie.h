/* A vocabulary as a tree of bytes, laid out in the order of a walk, so that a walk can skip all the
 * tokens that start in some way. It leaves out control tokens, and spells a marker as its symbol.
 */
#pragma once

#include "runtime/arena.h"
#include "text/reply/reply_markup.h"

struct trie_node {
    int32_t token;   /* that ends here, or -1 */
    uint32_t after;  /* the first node that is not below this one */
    uint32_t parent; /* unless the depth is 0 */
    uint16_t depth;
    uint8_t byte;
};

struct trie {
    const struct tokenizer *tokenizer;
    const struct reply_markup *markup;
    struct trie_node *nodes;
    uint32_t node_count;
    uint32_t longest;     /* of the tokens, in bytes */
    uint32_t token_count; /* one past the largest id */
};

enum {
    TRIE_MOST_DEPTH = 1024, /* a longer token is left out */
};

/* Set all but the nodes first. False if memory ran out. */
bool trie_build(struct trie *trie, struct arena *arena);

/* What a grammar sees of a token. NULL for one that is left out. */
const uint8_t *trie_spelling(const struct trie *trie, int32_t token, size_t *size);
