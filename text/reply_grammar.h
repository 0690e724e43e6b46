/* The grammar of a whole reply: any reasoning, and then JSON, a choice, tool calls or free text. */
#pragma once

#include "text/reply_style.h"

struct reply_demands {
    const struct reply_style *style;
    const troupe_request *request;
    json_t *tools;     /* or NULL */
    json_t *schema;    /* or NULL */
    bool strips_space; /* the text will lose a space that it starts with */
};

/* With or without OpenAI's wrapping. */
static inline const json_t *tool_function(const json_t *tools, size_t index)
{
    const json_t *function = json_object_get(json_array_get(tools, index), "function");
    return function ? function : json_array_get(tools, index);
}

/* Gives NULL if any text will do. */
bool reply_grammar_make(const struct reply_demands *demands, struct arena *arena,
                        const struct grammar **grammar, struct error *error);
