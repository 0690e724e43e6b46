/* Compiles JSON Schema to a grammar.
 * Always: whatever the grammar matches is valid. The grammar need not match everything that is
 * valid: required members come in the schema's order, and an object that lists `properties` gets no
 * others unless it allows them explicitly. */
#pragma once

#include <jansson.h>

#include "text/grammar/schema/json_rules.h"

/* Makes a rule for one value. A keyword that the grammar cannot enforce is refused by name. */
bool schema_compile(const struct json_rules *rules, const json_t *schema, uint32_t *rule,
                    struct error *error);
