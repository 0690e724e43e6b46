/* A message's content cannot spell a control token, and a template may change it. So markup that
 * Troupe adds to a message goes through the template as a placeholder, and is put in afterwards. */
#pragma once

#include "text/reply/reply_markup.h"

enum placeholder_kind {
    /* The call format's texts. */
    PLACEHOLDER_START,
    PLACEHOLDER_BEFORE_FIRST,
    PLACEHOLDER_BETWEEN,
    PLACEHOLDER_AFTER_LAST,
    PLACEHOLDER_ID_START,
    PLACEHOLDER_NAME_END,

    PLACEHOLDER_TOOLS, /* see tool_listing.h */
};

/* A placeholder is the key, and a digit for its kind. */
struct placeholder_key {
    char text[33]; /* random digits, which no caller can guess; empty until it is first needed */
};

/* Does nothing if the key has been drawn. */
bool placeholder_key_draw(struct placeholder_key *key, struct error *error);
void placeholder_append(struct buffer *text, const struct placeholder_key *key,
                        enum placeholder_kind kind);
/* Replaces each placeholder. The first PLACEHOLDER_TOOLS takes `tool_listing`, and empties it. */
bool placeholders_expand(struct marked_text *prompt, const struct placeholder_key *key,
                         const struct call_format *format, struct marked_text *tool_listing,
                         struct error *error);
