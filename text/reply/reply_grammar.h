/* The grammar of a whole reply: any reasoning, and then tool calls, or text of a given form, or
 * free text with calls in it. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/reply/reply_style.h"

/* Compiles the grammar into the arena, or returns NULL. It fails past `max_edges`, which is at most
 * GRAMMAR_MAX_EDGES. Its time and memory are proportional to `max_edges` and to the request's JSON.
 * It reads the request's json_schema, one_of, regex, tools_json, tool_choice and tool_name. */
const struct grammar *reply_grammar_make(const struct reply_style *style,
                                         const troupe_request *request, uint32_t max_edges,
                                         struct arena *arena, struct error *error);
/* As reply_grammar_make, and also reports whether it stopped at `max_edges`. If it did not, any
 * higher limit would give the same grammar or the same error. */
const struct grammar *reply_grammar_try(const struct reply_style *style,
                                        const troupe_request *request, uint32_t max_edges,
                                        bool *is_too_large, struct arena *arena,
                                        struct error *error);
