/* Splits a string into a list of strings, as Python's split, rsplit and splitlines do. */
#pragma once

#include "text/template/values/value.h"

/* A NULL separator is any run of white space. A negative `max_cuts` is no limit. */
struct value split_at(struct sandbox *box, struct str s, const struct str *separator,
                      int64_t max_cuts, bool from_right);
struct value split_lines(struct sandbox *box, struct str s, bool keep_ends);
