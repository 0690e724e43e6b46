/* A JSON string whose characters match a regular expression, and number within a range. */
#pragma once

#include "text/grammar/grammar.h"

struct string_form {
    const char *pattern; /* as in ECMAScript, so it is searched for unless it is anchored */
    uint32_t least;
    uint32_t most;          /* UINT32_MAX for no limit */
    uint32_t any_character; /* the rule for one */
};

/* Quotes included. What a finite network cannot match, such as a back-reference, is refused. */
bool pattern_add(struct sketch *sketch, uint32_t from, uint32_t to, struct string_form form,
                 struct error *error);
