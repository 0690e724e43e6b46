/* Plain text that matches a regular expression as a whole. */
#pragma once

#include "text/grammar/builder.h"

/* Adds edges from `from` to GRAMMAR_END. The text may be empty, so `from` may not be a rule that is
 * called. `regex` is UTF-8, in the syntax that Python and ECMAScript share. */
bool regex_add(struct grammar_builder *builder, uint32_t from, const char *regex,
               struct error *error);
