/* The grammar of a turn's tool calls, in the model's own format. */
#pragma once

#include <jansson.h>

#include "text/reply/markup_grammar.h"
#include "text/reply/reply_style.h"

struct call_grammar {
    const struct reply_style *style;
    const json_t *tools;
    bool holds_only_strict; /* any other tool takes any arguments, which keeps the grammar small */

    uint32_t rule;              /* all the calls, from just after the format's `start` */
    struct buffer strict_tools; /* for call_grammar_check; the caller sets its allocator */
};

/* Makes `rule`. It fails if a strict tool cannot be enforced. */
bool call_grammar_compile(struct call_grammar *calls, const struct markup_rules *rules,
                          struct error *error);
/* For free text that starts at `from`, in a format with no `start`. The parser takes any object
 * there that names a tool. So a strict tool may be named in that object only as `rule` does it. */
void call_grammar_forbid_late_names(const struct call_grammar *calls,
                                    const struct markup_rules *rules, uint32_t from);
/* Fails if the finished grammar has a strict tool that no arguments satisfy. */
bool call_grammar_check(const struct call_grammar *calls, const struct grammar *grammar,
                        struct error *error);
void call_grammar_free(struct call_grammar *calls);
