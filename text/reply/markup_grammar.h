/* The parts of a grammar that match a model's markup, and the free text around it. */
#pragma once

#include "text/grammar/schema/json_rules.h"
#include "text/reply/reply_markup.h"

#define MARKUP_SPACE " \t\r\n"

struct markup_rules {
    struct grammar_builder *builder;
    const struct reply_markup *markup;
    struct json_rules json;
    bool is_text_free; /* the request constrains only calls */
};

/* Each function adds edges from the node `from`, and returns the node that they lead to. */

/* A little whitespace, or none. */
uint32_t markup_then_space(const struct markup_rules *rules, uint32_t from);

/* A text of the template, as a model writes it: with its added tokens whole, and with more or less
 * whitespace where the template has some. */
uint32_t markup_then_bytes(const struct markup_rules *rules, uint32_t from, const char *text,
                           size_t size);
/* The same for a string, where NULL matches the empty text. */
uint32_t markup_then_text(const struct markup_rules *rules, uint32_t from, const char *text);

/* A text that is not empty, with each of its added tokens either whole or in pieces. Only byte
 * edges lead to the node that is returned. */
uint32_t markup_then_any_spelling(const struct markup_rules *rules, uint32_t from,
                                  const char *text);
/* A marker that the parser searches for, in any tokens that the parser would see it in. Once the
 * marker is whole, the reply has no other reading. */
uint32_t markup_then_marker(const struct markup_rules *rules, uint32_t from, const char *text);

/* Any text. If `is_text_free`, that includes the tokens that have no text. */
uint32_t markup_then_any_text(const struct markup_rules *rules, uint32_t from);
/* Any whitespace and tokens that have no text. It is for free text only. */
uint32_t markup_then_blank(const struct markup_rules *rules, uint32_t from);
