/* What one sequence asks of the mask cache, and the answer. */
#pragma once

#include "text/grammar/grammar.h"

/* What is remembered of one sequence between its orders. Zero at first. */
struct cursor_ref {
    uint64_t serial; /* of the automaton */
    uint64_t cursor;
    uint32_t entry;
    /* The cache leaves these to its caller. */
    bool has_slow_moves;
    uint64_t work; /* spent on a mask that is not made yet */
};

struct mask_query {
    const struct grammar *grammar;
    const int32_t *output; /* so far */
    uint32_t output_count;
    uint32_t end_token_count;
    const int32_t *end_tokens; /* allowed exactly when the text may end */
    struct cursor_ref cursor_ref;
    uint32_t *mask; /* a bit for each of the trie's tokens */
};

enum mask_outcome {
    MASK_MADE,
    MASK_UNFINISHED, /* the work allowed ran out; what was done is kept */
    MASK_FAILED,
};
