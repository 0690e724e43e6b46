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

bool number_add(struct sketch *sketch, uint32_t from, uint32_t to, struct number_form form,
                struct error *error);
