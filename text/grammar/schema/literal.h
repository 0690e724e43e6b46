/* One JSON value, as `enum` and `const` give it, in the ways that a model may write it: with any
 * escapes and space, its members in any order, and its numbers in their usual forms. */
#pragma once

#include <jansson.h>

#include "text/grammar/schema/quoting.h"

/* Adds edges from `from` to GRAMMAR_END. Strings and numbers that start at one node share their
 * prefixes. `quotings` is for the value itself, and any strings within it have the dialect's. */
void literal_add(const struct json_rules *rules, uint32_t from, const json_t *value,
                 struct quotings quotings);
uint32_t literal_rule(const struct json_rules *rules, const json_t *value);
