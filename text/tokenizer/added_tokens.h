/* Added tokens: spellings that are cut out of a text, leftmost and then longest, before BPE. */
#pragma once

#include "text/tokenizer/transforms.h"
#include "text/tokenizer/vocabulary.h"

struct added_token {
    struct piece pattern; /* its spelling, normalized if it is matched in normalized text */
    int32_t id;
    bool is_normalized;
    bool is_single_word;
    bool strips_left;
    bool strips_right;
};

struct added_trie {
    struct added_node *roots[256];
};

struct added_tokens {
    struct added_token *list;
    size_t count;
    struct added_trie raw;
    struct added_trie normalized;
};

/* Reads "added_tokens", which may be NULL, and enters the new ones in the vocabulary. */
bool added_tokens_load(struct added_tokens *added, const json_t *entries,
                       const struct transforms *normalizer, struct vocabulary *vocabulary,
                       struct arena *arena, struct error *error);

/* Set the first three fields, and zero the rest. */
struct added_search {
    const struct added_trie *trie;
    const struct vocabulary *vocabulary;
    struct piece text;
    size_t at;        /* where the next spelling may start */
    size_t taken;     /* the end of the last token, with the spaces that it stripped */
    size_t blank_end; /* the end of the last run of spaces that was scanned */
};

/* Returns the next token's id, and sets `before` to the ordinary text before it. With no more
 * tokens it returns -1, and `before` is the rest of the text. A control token that includes one of
 * the caller's bytes is skipped. */
int32_t added_search_next(struct added_search *search, struct piece *before);
