/* An automaton with its own copy of the grammar, and a cursor for each sequence that follows it. */
#pragma once

#include "text/grammar/mask.h"

/* How much of one sequence's output the automaton has consumed. */
struct cursor {
    uint64_t id;
    uint64_t last_use;
    uint32_t state; /* STATE_UNKNOWN before the start */
    uint32_t token_count;
    uint32_t byte_count; /* bytes consumed of the next token */
};

struct cached_automaton {
    struct automaton automaton;
    struct buffer cursors; /* in order of id */
};

/* NULL if memory ran out. */
struct cached_automaton *cached_automaton_new(const struct grammar *grammar,
                                              const struct trie *trie,
                                              const troupe_allocator *allocator);
/* Accepts NULL. */
void cached_automaton_free(struct cached_automaton *cached);
/* The memory that it holds, not counting the grammar. */
size_t cached_automaton_bytes(const struct cached_automaton *cached);

/* Discards everything but cursors, with their states and masks. It keeps the cursor with id
 * `first`, if present, and then the most recently used, up to about `max_bytes`. False if memory
 * ran out; the automaton must then be freed. */
bool cached_automaton_trim(struct cached_automaton *cached, const struct trie *trie, uint64_t first,
                           size_t max_bytes);

/* The pointer is valid until the next cursor is added, or a trim. NULL if there is no such cursor,
 * or no memory. */
struct cursor *cursor_find(const struct cached_automaton *cached, uint64_t id);
struct cursor *cursor_add(struct cached_automaton *cached, uint64_t highest_id);

/* Consumes the tokens that the cursor has not passed. `work_end` and the outcome are as for
 * mask_make. */
enum mask_outcome cursor_advance(struct cached_automaton *cached, struct cursor *cursor,
                                 const struct trie *trie, const int32_t *tokens, uint32_t count,
                                 uint64_t work_end, struct error *error);
