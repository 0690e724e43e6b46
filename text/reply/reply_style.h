/* What one request's output must be, and how it is to be read. */
#pragma once

#include "runtime/arena.h"
#include "text/codec.h"
#include "text/reply/reply_markup.h"

enum reasoning {
    REASONING_NONE,
    REASONING_POSSIBLE,
    REASONING_OPEN, /* the template has begun it */
};

/* Zero for plain text. */
struct reply_style {
    const struct reply_markup *markup;
    enum reasoning reasoning;
    const char *const *tool_names; /* NULL unless calls are looked for */
    size_t tool_count;
    bool is_single_call;
    bool strips_space;  /* the text will lose a space that it starts with */
    bool needs_grammar; /* which reply_grammar_make compiles */
};

/* For a request that has passed its checks, and the tokens of its prompt. What it points to is the
 * codec's, or in the arena. */
bool reply_style_make(struct reply_style *style, const struct codec *codec,
                      const troupe_request *request, const struct buffer *prompt,
                      struct arena *arena, struct error *error);
