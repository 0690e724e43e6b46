/* JSON's own syntax in a grammar, whatever the schema: space, punctuation, strings and keys. */
#pragma once

#include "text/grammar/builder.h"

/* Rules that all the JSON in one grammar shares. */
struct json_rules {
    struct grammar_builder *builder;
    uint32_t space; /* one space, or a line end and an indent */
    uint32_t character;
    uint32_t string_rest; /* any characters, and a closing quote */
};

struct json_rules json_rules_make(struct grammar_builder *builder);

/* Matches a string, which must be valid UTF-8, and returns the node after it. Strings that start at
 * one node share the nodes of their common prefix, so a repeated string adds none. */
uint32_t json_then_string(const struct json_rules *rules, uint32_t from, const char *text,
                          size_t size);
/* The same, from just after the opening quote. */
uint32_t json_then_string_rest(const struct json_rules *rules, uint32_t node, const char *text,
                               size_t size);
/* The first matches optional space, and the second matches punctuation and then optional space. */
uint32_t json_then_space(const struct json_rules *rules, uint32_t from);
uint32_t json_then_sign(const struct json_rules *rules, uint32_t from, const char *sign);
/* Matches a key, its colon and optional space. */
uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key);
