/* JSON's own syntax in a grammar, whatever the schema: space, punctuation, strings and keys. */
#pragma once

#include "text/grammar/grammar.h"

/* Rules that all the JSON in one grammar shares. */
struct json_rules {
    struct grammar_builder *builder;
    uint32_t space; /* one, or a line end and an indent */
    uint32_t character;
    uint32_t string_rest; /* any characters, and a closing quote */
};

struct json_rules json_rules_make(struct grammar_builder *builder);

/* The node after a string, which is valid UTF-8. Strings that go on from one node share the nodes
 * of any prefix that they have in common, and so does the same string, given twice. */
uint32_t json_then_string(const struct json_rules *rules, uint32_t from, const char *text,
                          size_t size);
/* The same, from just after the opening quote. */
uint32_t json_then_string_rest(const struct json_rules *rules, uint32_t node, const char *text,
                               size_t size);
/* The node after any space, and after punctuation and any space. */
uint32_t json_then_space(const struct json_rules *rules, uint32_t from);
uint32_t json_then_sign(const struct json_rules *rules, uint32_t from, const char *sign);
/* The node after a key, its colon and any space. */
uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key);
