/* JSON's own syntax in a grammar, whatever the schema: space, punctuation, keys and literals. */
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
/* The node after any space, and after punctuation and any space. */
uint32_t json_then_space(const struct json_rules *rules, uint32_t from);
uint32_t json_then_sign(const struct json_rules *rules, uint32_t from, const char *sign);
/* The node after a key, its colon and any space. */
uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key);
