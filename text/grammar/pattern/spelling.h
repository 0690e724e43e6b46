/* How a text is written in the output. */
#pragma once

enum spelling {
    /* Inside a JSON string: plainly or by any escape. Printable ASCII may be spelt with \u only in
     * an open-ended set, such as a negated class. */
    SPELLING_JSON,
    SPELLING_LAX_JSON,      /* the same, but a line end or a tab needs no escape */
    SPELLING_SINGLE_QUOTED, /* as SPELLING_JSON, in a string that Python writes with single quotes
                             */
    SPELLING_RAW,
};

static inline char spelling_quote(enum spelling spelling)
{
    return spelling == SPELLING_SINGLE_QUOTED ? '\'' : '"';
}
