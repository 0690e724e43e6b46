/* Sets of characters, and how they are spelt inside a JSON string: plainly or by any escape. Only a
 * set that is open-ended, such as a negated class, spells printable ASCII with \u as well. */
#pragma once

#include "text/grammar/grammar.h"

enum {
    LAST_CHARACTER = 0x10FFFF,
    CHARACTERS_NONE = GRAMMAR_END, /* in place of a rule, for a set with nothing to spell */
};

struct characters {
    uint32_t first;
    uint32_t last;
};

/* A set is a buffer of those, in any order. This adds all that are not in `others`. */
void characters_add_inverse(struct buffer *set, struct buffer *others);

/* A rule for one character of a set, of all others, or of all. These leave out NUL and lone
 * surrogates, which many JSON parsers refuse. They may change the set's buffer. */
uint32_t characters_rule(struct grammar_builder *builder, struct buffer *set);
uint32_t characters_rule_for_others(struct grammar_builder *builder, struct buffer *others);
uint32_t characters_rule_for_any(struct grammar_builder *builder);

void character_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t character);
