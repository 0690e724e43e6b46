/* One sequence's query to the mask cache, and the result. */
#pragma once

#include <stdbool.h>

#include "text/grammar/grammar.h"

/* Finds a sequence's cursor again at its next query. Zeroed at first. */
struct cursor_ref {
    uint64_t serial; /* identifies the automaton */
    uint64_t cursor;
    uint32_t entry;
    bool is_relaxed; /* the grammar has failed on this sequence's output: see EDGE_IF_RELAXED */
    /* The cache does not use these two fields. They are for its caller. */
    bool has_slow_moves;
    uint64_t work; /* work spent on a mask that is not finished */
};

struct mask_query {
    const struct grammar *grammar;
    const int32_t *output; /* the sequence's output so far */
    uint32_t output_count;
    uint32_t end_token_count;
    const int32_t *end_tokens; /* allowed exactly when the text may end */
    struct cursor_ref cursor_ref;
    uint32_t *mask; /* a bit for each of the trie's tokens */

    const int32_t *drafts; /* tokens that may follow the output */
    uint32_t draft_count;
    /* A result: how many masks in a row allow every token, from this one on through the drafts. It
     * may stop short of the true count, but is 0 only if this mask bans a token. */
    uint32_t free_count;
};

enum mask_outcome {
    MASK_MADE,
    MASK_UNFINISHED, /* ask again; the progress is kept */
    MASK_FAILED,
};
