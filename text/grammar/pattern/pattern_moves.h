/* A parsed pattern, and how it goes into a grammar with limits on its length. */
#pragma once

#include "text/grammar/grammar.h"

enum {
    PATTERN_RETURN, /* from a counted repeat */
    PATTERN_START,
    PATTERN_MATCHED,
    PATTERN_FIXED_STATES,
};

/* Each move is a `struct grammar_edge` between the pattern's own states. A call with a rule takes
 * one character. A call without one is of the counted repeat at the state that is its number. */
struct pattern_moves {
    struct buffer list;
    uint32_t state_count;
};

/* Adds a quoted string that leads to GRAMMAR_END. With either limit, no repeat may be counted. */
void pattern_moves_add(struct grammar_builder *builder, uint32_t from,
                       const struct pattern_moves *moves, uint32_t least, uint32_t most);
