/* A JSON string whose characters match a regular expression, and number within a range. */
#pragma once

#include "text/grammar/grammar.h"

struct string_form {
    const char *pattern; /* as in ECMAScript, so it is searched for unless anchored; or NULL */
    uint32_t least;
    uint32_t most;          /* or COUNT_UNLIMITED */
    uint32_t any_character; /* the rule for one */
};

/* Gives a rule for such a string, quotes included. What a finite network cannot match, such as a
 * back-reference, is refused. */
bool pattern_compile(struct grammar_builder *builder, struct string_form form, uint32_t *rule,
                     struct error *error);
