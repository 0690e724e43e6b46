/* A JSON string that matches a regular expression, and whose length is within a range. */
#pragma once

#include "text/grammar/builder.h"

struct string_form {
    const char *pattern; /* ECMAScript syntax, unanchored unless it has ^ or $; or NULL */
    uint32_t min;
    uint32_t max;           /* or COUNT_UNLIMITED */
    uint32_t any_character; /* the rule for one character */
};

/* Makes a rule for such a string, quotes included. What a finite automaton cannot match, such as a
 * back-reference, is refused. */
bool pattern_compile(struct grammar_builder *builder, struct string_form form, uint32_t *rule,
                     struct error *error);
