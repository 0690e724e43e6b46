/* Finds the added tokens that a template puts around its turns. Not all are flagged special, yet a
 * caller who could spell one could forge a turn. */
#pragma once

#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

/* Makes those tokens control tokens. Fails only if memory ran out. */
bool role_markers_find(struct tokenizer *tokenizer, const struct chat_template *template,
                       const troupe_allocator *allocator, struct error *error);
