/* A JSON number within bounds. Its digits are few enough that it always ends, and is finite. */
#pragma once

#include "text/grammar/builder.h"

struct number_form {
    bool is_integer;
    /* Both bounds are inclusive, and infinite if absent. A long double holds any int64_t or double
     * exactly. */
    long double min;
    long double max;
    double step; /* the number is a multiple of this; 0 for none */
};

/* An integer has no point or exponent. A step must be one that multiple.h supports. */
uint32_t number_rule(struct grammar_builder *builder, struct number_form form);
