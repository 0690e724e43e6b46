/* A JSON number within bounds. Its digits are few enough that it always ends, and is finite. */
#pragma once

#include "text/grammar/grammar.h"

struct number_form {
    bool is_integer;
    /* Both inclusive, and infinite for none. They hold any int64_t or double exactly. */
    long double least;
    long double most;
    double step; /* that it is a multiple of; 0 for none */
};

/* Gives a rule for such a number. An integer has no point or exponent. */
bool number_compile(struct grammar_builder *builder, struct number_form form, uint32_t *rule,
                    struct error *error);
