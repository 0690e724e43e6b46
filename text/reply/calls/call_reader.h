/* Reads a run of tool calls, from just after the format's `start`, as its text arrives.
 * Always: a call's name comes before its arguments, and those are one JSON object, which is left
 * open only if the text ends inside it. */
#pragma once

#include "text/reply/calls/argument_reader.h"
#include "text/reply/reply_parts.h"
#include "text/reply/reply_style.h"

enum call_state {
    CALLS_FIRST,
    CALLS_OPEN,
    CALLS_NAME,
    CALLS_ARGUMENTS,
    /* The members of a call in CALL_OBJECT. */
    CALLS_MEMBER,
    CALLS_MEMBER_KEY,
    CALLS_MEMBER_COLON,
    CALLS_MEMBER_START,
    CALLS_MEMBER_VALUE,

    CALLS_AFTER,
    CALLS_STRAY, /* text after a call that is not the format's markup */
    CALLS_LAST,
    CALLS_DONE,
};

enum call_member {
    MEMBER_OTHER,
    MEMBER_NAME,
    MEMBER_ARGUMENTS,
};

struct call_run {
    enum call_state state;
    size_t at;         /* how much of the text has been read */
    size_t item_start; /* of the name, or of the stray text */
    enum call_member member;
    bool is_named;        /* the open call's CALL part has been added */
    bool has_arguments;   /* the open call's arguments have been read */
    bool has_other_first; /* another member came before a call's name */
    bool is_broken;       /* a call was not well formed */
    bool is_draft;        /* see call_reader_begin */
    bool has_ended_turn;  /* the format's turn_end came after the calls */
    uint32_t count;       /* of the calls that have been named */
};

struct call_reader {
    const struct reply_style *style;
    uint64_t id_seed;         /* the next call's */
    struct reply_parts parts; /* the output, for the caller to take and truncate */
    struct call_run run;
    struct argument_reader arguments;
    struct value_reader value;
    struct buffer json;   /* arguments that are not yet in `parts` */
    struct buffer member; /* the JSON of a member's key or value */
};

struct call_reader call_reader_new(const struct reply_style *style, uint64_t id_seed,
                                   const troupe_allocator *allocator);
/* Accepts a zeroed reader. */
void call_reader_free(struct call_reader *reader);

/* Starts a run at offset `at` of the text. A draft is a run inside reasoning. It matches only if it
 * is well formed, names known tools, and ends the text. */
void call_reader_begin(struct call_reader *reader, size_t at, bool is_draft);
/* Starts a run at the arguments of its first call. */
void call_reader_begin_named(struct call_reader *reader, const char *name, size_t name_size);

/* Reads on in `text`, which may only grow during a run. MATCH_YES: the run ends at `run.at`.
 * MATCH_NO: the text is not calls, and `parts` means nothing. MATCH_MAYBE with `is_end`: the text
 * was cut short. If memory runs out, `parts` fails. */
enum match call_reader_advance(struct call_reader *reader, const char *text, size_t size,
                               bool is_end);
/* For a run with no name yet: whether all its text is on the way to a known tool's name. */
bool call_reader_is_near_name(const struct call_reader *reader);
