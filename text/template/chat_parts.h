/* Tracks the parts of a chat through a template. Each part's text gets its own mark, which every
 * string operation preserves, so the output shows which parts it contains. */
#pragma once

#include "text/template/chat_template.h"
#include "text/template/values/value.h"

struct chat_parts {
    struct chat_part *list;
    size_t count;
    size_t capacity;
};

/* Marks the strings in place. `tools` is a list, or None. */
struct chat_parts chat_parts_mark(struct sandbox *box, struct value messages, struct value tools);
/* Appends to `omitted`, in the chat's order, each part that has no byte in `output`. */
void chat_parts_list_omitted(struct sandbox *box, struct chat_parts parts, struct str output,
                             struct buffer *omitted);
