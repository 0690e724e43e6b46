/* Parts a reply's text, as it comes, into reasoning, content and tool calls, and ends it at a stop
 * string in the content. Its work is in proportion to the text.
 * Always: what looks like a call but is not a whole one comes out as content. Only markers, the
 * whitespace beside them, and a stop string with all that follows it, are dropped. */
#pragma once

#include "text/json_scan.h"
#include "text/reply/reply_style.h"
#include "text/reply/stop_strings.h"

/* Each is appended to, and shows in `failed` if memory ran out. */
struct reply_parts {
    struct buffer *reasoning;
    struct buffer *content;
    struct buffer *calls; /* for each: its id, name and arguments, all ending in NUL */
};

enum parser_state {
    PARSER_START,
    PARSER_REASONING,
    PARSER_ANSWER, /* the start of what follows any reasoning */
    PARSER_CONTENT,
    PARSER_CALL,
    PARSER_CALLED,
};

struct reply_parser {
    const struct reply_style *style;
    uint64_t id_seed;
    struct buffer held;    /* append text here, and then call reply_parser_advance */
    size_t taken_size;     /* of the front of `held`, which has been read. The rest is unread */
    size_t position;       /* of the unread text in the whole reply */
    size_t space_end;      /* in the unread text: where the whitespace last measured ends */
    size_t rescanned_size; /* of all that looked like a call and was read again as content */
    enum parser_state state;
    bool drops_space; /* that comes next */
    size_t call_start;
    struct json_scan scan;
    uint32_t call_count;

    struct stop_strings stops;
    struct buffer pending; /* content that may yet become a stop string */
    size_t exempt_end;     /* a stop string that ends by this position is plain text */
    bool has_stopped;
    struct arena arena;
};

struct reply_parser reply_parser_new(const struct reply_style *style, uint64_t id_seed,
                                     const troupe_allocator *allocator);
/* Accepts a zeroed reader. */
void reply_parser_free(struct reply_parser *parser);

/* Before any text. The strings outlive the reader. False if memory ran out. */
bool reply_parser_set_stops(struct reply_parser *parser, struct stop_table table);
/* A stop string that ends in the text appended so far is plain text. */
void reply_parser_exempt(struct reply_parser *parser);

/* Gives out what is now certain, which at the end is everything. True if the reply ends here, at a
 * stop string or because it has made the one call that it may. */
bool reply_parser_advance(struct reply_parser *parser, bool is_end, struct reply_parts parts);
