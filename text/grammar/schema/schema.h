/* JSON Schema as a grammar.
 * Always: what the grammar matches is valid. It need not match all that is: required members come
 * in the schema's order, and an object that lists `properties` gets no others unless it says so. */
#pragma once

#include <jansson.h>

#include "text/grammar/schema/json_rules.h"

/* Gives a rule for one value. A keyword that it cannot guarantee is refused by name. */
bool schema_compile(const struct json_rules *rules, const json_t *schema, uint32_t *rule,
                    struct error *error);
