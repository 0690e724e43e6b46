/* A vocabulary as a trie of bytes, laid out in preorder, so that a walk can skip all the tokens
 * with a given prefix. It has every token: a marker, or a token that is not plain text, is spelt as
 * a one-byte symbol (see grammar.h). */
#pragma once

#include "runtime/arena.h"
#include "text/reply/reply_markup.h"

struct trie_node {
    int32_t token;   /* the token that ends here, or -1 */
    uint32_t after;  /* the first node that is not below this one */
    uint32_t parent; /* unused at depth 0 */
    uint16_t depth;
    uint8_t byte;
};

struct trie {
    const struct tokenizer *tokenizer;
    const struct reply_markup *markup;
    struct trie_node *nodes;
    uint32_t *opening_tokens; /* a bit for each token that has "[" or "{" */
    uint32_t node_count;
    uint32_t longest;     /* the size of the longest token, in bytes */
    uint32_t token_count; /* one past the largest id */
};

enum {
    TRIE_MAX_DEPTH = 1024, /* a longer token is spelt as GRAMMAR_OTHER_TOKEN */
};

/* Set `tokenizer`, `markup` and `token_count` first. False if memory ran out. */
bool trie_build(struct trie *trie, struct arena *arena);

/* The bytes that a grammar sees for a token. */
const uint8_t *trie_spelling(const struct trie *trie, int32_t token, size_t *size);
