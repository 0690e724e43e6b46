/* Splits a reply's text, as it arrives, into reasoning, content and tool calls, and ends it at a
 * stop string in the content. Its time is proportional to the text.
 * Always: the parts do not depend on how the text was cut into pieces. Text after a call's marker
 * is content only if it proves to be no call before any name. The only things dropped are markup,
 * the whitespace beside it, what cannot be read in a call, and a stop string with all that follows.
 * Where content resumes, one space or line end stands for that whitespace. */
#pragma once

#include "text/reply/calls/call_reader.h"
#include "text/reply/stop_strings.h"
#include "text/reply/stray_markup.h"

enum parser_state {
    PARSER_START,
    PARSER_REASONING,
    PARSER_DRAFT,  /* calls inside reasoning, which count only if they end the reply */
    PARSER_ANSWER, /* the start of what follows any reasoning */
    PARSER_CONTENT,
    PARSER_CALLS,
};

struct reply_parser {
    const struct reply_style *style;
    struct buffer held;    /* append text here, and then call reply_parser_advance */
    bool is_cut_short;     /* set it before the last advance, unless the model ended the reply */
    size_t taken_size;     /* bytes at the front of `held` that have been read */
    size_t position;       /* the offset of the unread text in the whole reply */
    size_t seen_end;       /* the size of the whole reply at the last advance */
    size_t space_end;      /* where the last measured whitespace ends, in the unread text */
    size_t rescanned_size; /* bytes that looked like a call and were read again */
    enum parser_state state;
    bool drops_space;         /* drop the whitespace that comes next */
    struct call_reader calls; /* reads the unread text in place, until its run ends */
    size_t call_start;        /* where the run's marker ends, in the unread text */
    bool ignores_drafts;      /* drafts have reached the limit on reading again */
    bool has_ended;           /* the calls have ended the reply */

    struct stray_context strays;
    bool is_later_block; /* the reasoning was opened from PARSER_CONTENT */
    char separator; /* for whitespace dropped since the last content: a line end, a space or 0 */

    struct stop_strings stops; /* its `found` is the stop string that ended the reply */
    struct buffer pending;     /* content that may yet become a stop string */
    size_t exempt_end;         /* a stop string that ends by this position is plain text */
    bool has_stopped;
    struct arena arena;
};

struct reply_parser reply_parser_new(const struct reply_style *style, uint64_t id_seed,
                                     const troupe_allocator *allocator);
/* Accepts a zeroed parser. */
void reply_parser_free(struct reply_parser *parser);

/* Call it before any text. The strings must outlive the parser. False if memory ran out. */
bool reply_parser_set_stops(struct reply_parser *parser, struct stop_table table);
/* Makes any stop string that ends in the text appended so far count as plain text. */
void reply_parser_skip_stops(struct reply_parser *parser);

/* Adds the text that is now certain to `parts`; with `is_end`, that is all of it. True if the reply
 * ends here, at a stop string or after its last permitted call. If memory runs out, `parts` fails.
 */
bool reply_parser_advance(struct reply_parser *parser, bool is_end, struct reply_parts *parts);

/* Whether the text so far ends inside reasoning. */
static inline bool reply_parser_is_reasoning(const struct reply_parser *parser)
{
    return parser->state == PARSER_REASONING || parser->state == PARSER_DRAFT;
}
