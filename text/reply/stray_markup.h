/* Recognises markup that is out of place in a reply's content. */
#pragma once

#include "text/reply/calls/cursor.h"
#include "text/reply/reply_style.h"

enum stray {
    STRAY_TAG,     /* closes nothing, or belongs inside a call */
    STRAY_THINK,   /* opens another block of reasoning */
    STRAY_MENTION, /* would open one, but the text that follows reads as a sentence about it */
};

struct stray_context {
    const struct reply_style *style;
    bool has_content;       /* text before the cursor may be about a marker */
    bool mentions_thinking; /* there has been a STRAY_MENTION, so reasoning's markers are text */
};

/* On MATCH_YES, sets `stray` and moves past the markup. Calls' tags count only if the style has
 * tools, and the marker that starts calls never does. */
enum match stray_markup_take(const struct stray_context *context, struct cursor *cursor,
                             enum stray *stray);
