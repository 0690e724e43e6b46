/* How a model marks its reasoning and its tool calls, as its chat template shows. The reply's
 * parser and its grammar both follow this description. */
#pragma once

#include <string.h>

#include "runtime/arena.h"
#include "text/chat/template_traits.h"
#include "text/tokenizer/tokenizer.h"

enum marker {
    MARKER_THINK,
    MARKER_THINK_END,
    MARKER_CALL, /* the call format's `start` */
    /* Only gpt-oss has these. Its reply is a series of messages, each with a header that names its
     * channel: MARKER_THINK comes before that name, and MARKER_THINK_END ends a message. */
    MARKER_HEADER, /* starts each header but the first, which the prompt has started */
    MARKER_HEADER_END,
    MARKER_OTHER, /* the first of the other added tokens in the call format's texts */
    MARKERS = 11, /* a grammar spells each with one of the bytes 0xF5 to 0xFF, which UTF-8 lacks */
};

#define ANSWER_CHANNEL "final"
#define CDATA_START "<![CDATA["
#define CDATA_END "]]>"
#define CONTENT_TYPE_MARKER " <|constrain|>"
#define NAMED_ID_PREFIX "functions."
#define CALL_RECIPIENT "to=functions." /* in the header of a message that is a call */

/* The form of one call. In each, HEAD is NAME [id_start ID] name_end. */
enum call_layout {
    CALL_OBJECT, /* a JSON object with name_key and arguments_key */
    CALL_NAMED,  /* HEAD, and the arguments as a JSON object */
    /* HEAD, and then for each argument, with `separator` between them, either
     *     key_start KEY string_start TEXT value_end    for a string, which has no escapes, or
     *     key_start KEY key_end JSON value_end         for any other value.
     * Where string_start and key_end are the same, only the tool's schema tells the two apart. */
    CALL_TAGGED,
    /* HEAD, and then KEY key_end VALUE for each argument, with `separator` between them. A VALUE is
     * JSON, except that a string is `quote` TEXT `quote` with no escapes, and keys are bare. */
    CALL_QUOTED,
    CALL_PYTHON, /* as CALL_QUOTED, but a VALUE is a Python literal */
};

/* A turn's calls are:  start before_first CALL (between CALL)* after_last
 * Each text is as the template writes it, with its whitespace, and may be "". */
struct call_format {
    enum call_layout layout;
    bool is_single; /* the template accepts only one call in a turn */
    /* The template writes a call's id in place of its name, so the id must be NAMED_ID_PREFIX, the
     * name, a colon and a number. */
    bool has_name_in_id;
    bool has_cdata; /* a tagged string may be wrapped in an XML CDATA section */

    const char *start; /* tells calls from content; NULL if the calls simply start the answer */
    const char *before_first;
    const char *between; /* NULL if is_single */
    const char *after_last;
    const char *turn_end; /* ends a turn with calls, if a plain answer ends otherwise; or NULL */

    const char *name_key;
    const char *arguments_key;
    const char *id_key; /* a string member that comes before the name, or NULL */

    const char *id_start; /* or NULL; the model's id is letters and digits, and is not kept */
    const char *name_end;

    const char *key_start;
    const char *key_end;
    const char *string_start;
    const char *value_end;
    const char *separator;
    /* In CALL_PYTHON, NULL unless the template writes an argument's string with no escapes. Such a
     * string ends at a quote that a comma or a closing parenthesis follows. */
    const char *quote;
};

/* What a model writes between its text and `start`: a line end, if `start` has a line to itself. */
static inline const char *call_format_gap(const struct call_format *format)
{
    return format->before_first[0] == '\n' ? "\n" : "";
}

/* The tag that ends a turn's calls, or NULL. */
static inline const char *call_format_last_tag(const struct call_format *format)
{
    return strrchr(format->after_last, '<');
}

struct reply_markup {
    const struct call_format *calls;
    const char *call_example; /* one call in that format, with capitals for its words */
    /* The model has a format of its own that Troupe cannot read. `calls` is then Hermes's, which
     * the model writes only if a mask forces it to. */
    bool has_unknown_format;
    const char *markers[MARKERS]; /* NULL for a marker that the model lacks */
    int32_t tokens[MARKERS];      /* each marker's token, or -1 if it is not one token */
    const char *think_label;      /* the text between MARKER_THINK and the reasoning; may be "" */
    int32_t answer_tags[2];       /* the tokens that the model writes around its answer, or -1 */
};

/* `traits` must be those for a chat with tools, and the probe must have `has_tools` set. The
 * markup points into the tokenizer and the arena. */
struct reply_markup reply_markup_detect(struct probe *probe, const struct template_traits *traits,
                                        const struct tokenizer *tokenizer, struct arena *arena);

/* Returns MARKERS if the token is not a marker. */
static inline enum marker reply_markup_marker_of(const struct reply_markup *markup, int32_t token)
{
    enum marker marker = 0;
    while (marker < MARKERS && markup->tokens[marker] != token)
        marker++;
    return marker;
}

/* The longest marker that is one token and that `text` starts with, or MARKERS. */
enum marker reply_markup_token_at(const struct reply_markup *markup, const char *text);
