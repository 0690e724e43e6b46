/* The constraints on one request's output, and how to parse that output. */
#pragma once

#include <string.h>

#include "runtime/arena.h"
#include "text/codec.h"
#include "text/grammar/schema/schema.h"
#include "text/reply/reply_markup.h"

enum reasoning {
    REASONING_NONE,
    REASONING_POSSIBLE,
    REASONING_OPEN, /* the prompt ends inside reasoning */
};

/* Zeroed for plain text. */
struct reply_style {
    const struct reply_markup *markup;
    enum reasoning reasoning;
    bool is_continued; /* the prompt ends inside a message */
    /* The tools that may be called, in the request's order. NULL unless calls are looked for. */
    const char *const *tool_names;
    /* For each name, if the format needs the types of arguments to read them; otherwise NULL. */
    const struct schema_properties *tool_properties;
    size_t tool_count;
    bool is_single_call;
    bool has_form; /* the answer is either calls, or text of the form that the request gives */
    bool
        may_lack_end; /* no end token may be available where the grammar ends; the caller sets it */
    bool keeps_markup;  /* the reply is not parsed */
    bool strips_space;  /* decoding drops a space at the start of the text */
    bool needs_grammar; /* reply_grammar_make must be called */
};

static inline bool request_forces_call(const troupe_request *request)
{
    return request->tool_choice == TROUPE_TOOLS_REQUIRED || request->tool_name;
}

static inline bool request_has_form(const troupe_request *request)
{
    return request->json_schema || request->one_of || request->regex;
}

/* Some formats do not mark which arguments are strings. The parser would then read a raw string
 * such as 12 as another of these kinds, whose schema it may not fit. */
static inline bool strict_string_needs_quotes(const struct call_format *format, unsigned kinds)
{
    return format->layout == CALL_TAGGED && strcmp(format->string_start, format->key_end) == 0 &&
           kinds & ~(KIND_STRING | KIND_NULL);
}

/* The request must have passed its checks, and `prompt` holds its tokens. The style points into the
 * codec and the arena. */
bool reply_style_make(struct reply_style *style, const struct codec *codec,
                      const troupe_request *request, const struct buffer *prompt,
                      struct arena *arena, struct error *error);
