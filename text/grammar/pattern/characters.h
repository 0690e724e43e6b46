/* Sets of characters, and how they are spelt inside a JSON string: plainly or by any escape.
 * Printable ASCII may be spelt with \u only in an open-ended set, such as a negated class. */
#pragma once

#include "text/grammar/builder.h"

enum {
    LAST_CHARACTER = 0x10FFFF,
    CHARACTERS_NONE = GRAMMAR_END, /* returned in place of a rule, for an empty set */
};

struct characters {
    uint32_t first;
    uint32_t last;
};

/* A set is a buffer of ranges, in any order. This adds to `set` every character that is not in
 * `others`. */
void characters_add_inverse(struct buffer *set, struct buffer *others);

/* Each returns a rule for one character: in the set, not in `others`, or any at all. The rules
 * leave out NUL and lone surrogates, which many JSON parsers refuse. They may change the buffer. */
uint32_t characters_rule(struct grammar_builder *builder, struct buffer *set);
uint32_t characters_rule_for_others(struct grammar_builder *builder, struct buffer *others);
uint32_t characters_rule_for_any(struct grammar_builder *builder);

void character_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t character);
