/* The keys of arguments that a tool's schema does not list, where a key has no quotes. */
#pragma once

#include "text/grammar/schema/schema.h"

/* Matches a key of letters, digits, "_" and "-" that is no listed name, and returns the node after
 * it. */
uint32_t unlisted_key_add(struct grammar_builder *builder, uint32_t from,
                          const struct schema_properties *properties);
