/* A parsed pattern, and how it goes into a grammar with limits on its length. */
#pragma once

#include "text/grammar/builder.h"

enum {
    PATTERN_RETURN, /* the end of a counted repeat */
    PATTERN_START,
    PATTERN_MATCHED,
    PATTERN_FIXED_STATES,
};

/* Each move is a `struct grammar_edge` between the pattern's own states. A call with a rule takes
 * one character. A call without a rule enters a counted repeat, which starts at the state in
 * `number`. */
struct pattern_moves {
    struct buffer list;
    uint32_t state_count;
};

/* Adds a quoted string that leads to GRAMMAR_END. If either limit is set, the moves must have no
 * counted repeat. */
void pattern_moves_add(struct grammar_builder *builder, uint32_t from,
                       const struct pattern_moves *moves, uint32_t min, uint32_t max);
