/* Sets of characters, and how they are spelt inside a JSON string. */
#pragma once

#include "text/grammar/grammar.h"

enum {
    LAST_CHARACTER = 0x10FFFF,
};

struct characters {
    uint32_t first;
    uint32_t last;
};

/* A set is a buffer of those, in any order. This adds all that are not in `others`. */
void characters_add_inverse(struct buffer *set, struct buffer *others);

/* A rule for one character of the set, which is escaped only if it has to be. */
uint32_t characters_rule(struct sketch *sketch, const struct buffer *set);
/* A rule for any one character, escaped or not. It leaves out NUL and pairs of surrogates. */
uint32_t characters_rule_for_any(struct sketch *sketch);
