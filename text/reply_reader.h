/* Parts a reply's text, as it comes, into reasoning, content and tool calls.
 * Always: what looks like a call but is not a whole one comes out as content. Only markers, and the
 * whitespace beside them, are dropped. */
#pragma once

#include "text/json_scan.h"
#include "text/reply_style.h"

/* Each is appended to, and shows in `failed` if memory ran out. */
struct reply_parts {
    struct buffer *reasoning;
    struct buffer *content;
    struct buffer *calls; /* for each: its id, name and arguments, all ending in NUL */
};

enum reader_state {
    READER_START,
    READER_REASONING,
    READER_ANSWER, /* the start of what follows any reasoning */
    READER_CONTENT,
    READER_CALL,
    READER_CALLED,
};

struct reply_reader {
    const struct reply_style *style;
    uint64_t id_seed;
    struct buffer held; /* append text here, and then call reply_reader_advance */
    enum reader_state state;
    bool drops_space; /* that comes next */
    size_t call_start;
    struct json_scan scan;
    uint32_t call_count;
};

struct reply_reader reply_reader_new(const struct reply_style *style, uint64_t id_seed,
                                     const troupe_allocator *allocator);
/* Gives out what is now certain, which at the end is everything. True if the reply should end here,
 * as it has made the one call that it may. */
bool reply_reader_advance(struct reply_reader *reader, bool is_end, struct reply_parts parts);
