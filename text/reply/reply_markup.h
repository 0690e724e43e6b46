/* How a model marks its reasoning and its tool calls, as its chat template shows. */
#pragma once

#include "text/chat/template_traits.h"
#include "text/tokenizer/tokenizer.h"

enum marker {
    MARKER_THINK,
    MARKER_THINK_END,
    MARKER_CALL,
    MARKER_CALL_END,
    /* Only gpt-oss has these. Its reply is a series of messages, each with a header that names its
     * channel: MARKER_THINK comes before that name, and MARKER_THINK_END ends a message. */
    MARKER_HEADER, /* starts each header but the first, which the prompt has started */
    MARKER_HEADER_END,
    MARKERS,
};

#define ANSWER_CHANNEL "final"

/* A call is a JSON object with a name and arguments. */
struct call_format {
    const char *start; /* NULL if the object simply starts the reply */
    const char *end;   /* or NULL */
    const char *arguments_key;
    bool is_list;   /* all the calls come in one array */
    bool is_single; /* the template accepts only one call in a turn */
};

struct reply_markup {
    const struct call_format *calls; /* NULL if the model has no format that Troupe knows */
    /* NULL for a marker that the model lacks. A marker's first character occurs nowhere else in
     * it. */
    const char *markers[MARKERS];
    int32_t tokens[MARKERS]; /* each marker's token, or -1 if it is not one token */
    const char *think_label; /* the text between MARKER_THINK and the reasoning; may be "" */
};

/* `traits` must be those for a chat with tools, and the probe must have `has_tools` set. */
struct reply_markup reply_markup_detect(struct probe *probe, const struct template_traits *traits,
                                        const struct tokenizer *tokenizer);

/* Returns MARKERS if the token is not a marker. */
static inline enum marker reply_markup_marker_of(const struct reply_markup *markup, int32_t token)
{
    enum marker marker = 0;
    while (marker < MARKERS && markup->tokens[marker] != token)
        marker++;
    return marker;
}
