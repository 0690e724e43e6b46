/* Joins the parts of tool calls into whole calls. A call is whole when its arguments' object
 * closes. A call that is cut short before that is dropped. */
#pragma once

#include "runtime/buffer.h"
#include "text/json_scan.h"

struct call_buffer {
    /* Each call's id, name and arguments, all ending in NUL. The open call comes last. */
    struct buffer strings;
    size_t whole_size; /* the bytes of the whole calls */
    size_t whole_count;
    struct json_scan scan; /* of the open call's arguments; its offsets are from whole_size */
};

/* Takes every part of the reply, in order. */
void call_buffer_add(struct call_buffer *calls, troupe_part part);
/* Drops the whole calls, and keeps the open one. */
void call_buffer_clear(struct call_buffer *calls);
/* Fills `out` with the whole calls. It copies their strings to `*next`, and advances that. */
void call_buffer_copy_out(const struct call_buffer *calls, troupe_tool_call *out, char **next);
