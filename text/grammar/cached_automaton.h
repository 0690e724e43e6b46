/* An automaton with its own copy of the grammar, and a cursor for each sequence that follows it. */
#pragma once

#include "text/grammar/mask.h"

/* How far one sequence's output has been fed. */
struct cursor {
    uint64_t id;
    uint64_t last_use;
    uint32_t state; /* STATE_UNKNOWN before the start */
    uint32_t token_count;
    uint32_t byte_count; /* of the token after those */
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
/* All but the grammar's. */
size_t cached_automaton_bytes(const struct cached_automaton *cached);

/* Keeps only cursors, with their states and masks: the one with id `first` if it is here, and then
 * the most recently used, up to about `most_bytes`. False if memory ran out; it must then be freed.
 */
bool cached_automaton_trim(struct cached_automaton *cached, const struct trie *trie, uint64_t first,
                           size_t max_bytes);

/* These last until the next cursor is added, or a trim. NULL if there is none, or no memory. */
struct cursor *cursor_find(const struct cached_automaton *cached, uint64_t id);
struct cursor *cursor_add(struct cached_automaton *cached, uint64_t highest_id);

/* Feeds the tokens that the cursor has not passed. `work_end` and the outcome are as for mask_make.
 */
enum mask_outcome cursor_advance(struct cached_automaton *cached, struct cursor *cursor,
                                 const struct trie *trie, const int32_t *tokens, uint32_t count,
                                 uint64_t work_end, struct error *error);
