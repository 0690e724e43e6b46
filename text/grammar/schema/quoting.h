/* The ways in which a string may be delimited and spelt. */
#pragma once

#include "text/grammar/pattern/characters.h"
#include "text/grammar/schema/json_rules.h"

/* A spelling with escapes has its own quotes. The other fields are for SPELLING_RAW, and each may
 * be absent. */
struct quoting {
    enum spelling spelling;
    uint32_t start_rule;
    uint32_t end_rule;
    const char *end; /* the text of `end_rule`, which the string may not hold */
};

enum {
    MAX_QUOTINGS = 2,
};

struct quotings {
    struct quoting list[MAX_QUOTINGS];
    size_t count;
};

struct quotings string_quotings(const struct json_rules *rules);
struct quotings key_quotings(const struct json_rules *rules);
/* The same for one name, which has quotes in any dialect if it could not be read without them. */
struct quotings name_quotings(const struct json_rules *rules, const char *name);
bool byte_fits_bare_key(char byte);

/* Returns the node after the opening delimiter, which all callers with one `from` share. */
uint32_t quoting_then_start(struct grammar_builder *builder, struct quoting quoting, uint32_t from);
void quoting_end_add(struct grammar_builder *builder, struct quoting quoting, uint32_t from,
                     uint32_t to);
/* Adds one text and the closing delimiter, unless the quoting cannot hold that text. Texts that
 * start at one node share the nodes of their common prefix. */
void quoting_rest_add(struct grammar_builder *builder, struct quoting quoting, uint32_t from,
                      uint32_t to, const char *text, size_t size);
/* Appends what tells the quoting from others to the key of a shared node. */
void quoting_key_append(struct grammar_builder *builder, struct quoting quoting,
                        struct buffer *key);
