/* JSON's own syntax in a grammar, whatever the schema: space, punctuation, strings and keys. */
#pragma once

#include "text/grammar/builder.h"
#include "text/grammar/pattern/spelling.h"

/* How some models depart from JSON in the arguments of a call. It applies to the values of a
 * schema, at every depth. */
struct json_dialect {
    bool has_python_constants; /* True, False and None are allowed too */
    bool has_raw_line_ends;    /* in a string in double quotes, these and tabs need no escape */
    bool has_single_quotes;    /* a string or key may also be written as in Python */
    /* If set, a string has no escapes, does not hold this text, and has a call of `quote_rule` on
     * each side. A key has no quotes, unless it needs them. */
    const char *quote;
    uint32_t quote_rule;
};

/* Rules that all the JSON of one dialect in one grammar shares. */
struct json_rules {
    struct grammar_builder *builder;
    uint32_t space;       /* one space, or a line end and an indent */
    uint32_t string_rest; /* any characters, and a closing quote */
    struct json_dialect dialect;
};

struct json_rules json_rules_make_dialect(struct grammar_builder *builder,
                                          struct json_dialect dialect);

static inline struct json_rules json_rules_make(struct grammar_builder *builder)
{
    return json_rules_make_dialect(builder, (struct json_dialect){0});
}

/* Matches a string, which must be valid UTF-8, and returns the node after it. Strings that start at
 * one node share the nodes of their common prefix, so a repeated string adds none. */
uint32_t json_then_string(const struct json_rules *rules, uint32_t from, const char *text,
                          size_t size);
/* The same, without the quotes. */
uint32_t json_then_characters(struct grammar_builder *builder, uint32_t node, const char *text,
                              size_t size, enum spelling spelling);
/* The first matches optional space, and the second matches punctuation and then optional space. */
uint32_t json_then_space(const struct json_rules *rules, uint32_t from);
uint32_t json_then_sign(const struct json_rules *rules, uint32_t from, const char *sign);
/* Matches a key, its colon and optional space. */
uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key);
