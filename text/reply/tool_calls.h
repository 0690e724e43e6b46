/* Reads the JSON of a tool call, or of a list of them. */
#pragma once

#include "text/reply/reply_parts.h"
#include "text/reply/reply_style.h"

struct call_text {
    const struct reply_style *style;
    const char *bytes;
    size_t size;
    uint64_t id_seed; /* the first call's seed; each later call adds one */
};

/* Adds a CALL and its ARGUMENTS for each call, and returns the number of calls. If any element is
 * not a call, it adds nothing. */
uint32_t tool_calls_read(struct call_text text, struct reply_parts *calls);
