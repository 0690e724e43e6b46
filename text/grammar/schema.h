/* JSON Schema as a grammar.
 * Always: what the grammar matches is valid. It need not match all that is: members come in the
 * schema's order, and an object with `properties` gets no others. */
#pragma once

#include <jansson.h>

#include "text/grammar/grammar.h"

/* Rules that all the JSON in one grammar shares. */
struct json_rules {
    struct sketch *sketch;
    uint32_t space; /* one, or a line end and an indent */
    uint32_t character;
};

struct json_rules json_rules_make(struct sketch *sketch);

/* The node after a value, spelt compactly. */
uint32_t json_then_value(const struct json_rules *rules, uint32_t from, const json_t *value);
/* The node after a key, its colon and any space. */
uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key);

/* Gives a rule for one value. A keyword that it cannot guarantee is refused by name. */
bool schema_compile(const struct json_rules *rules, const json_t *schema, uint32_t *rule,
                    struct error *error);
