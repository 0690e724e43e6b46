/* Translates a conversation's items to chat messages. */
#pragma once

#include "cli/api/translation.h"

/* Adds to the chat's messages. `earlier` and `input` are lists of items with no references, and the
 * first has been translated before. A failure names the item of `input` that is at fault. */
bool items_translate(struct chat_body *chat, const json_t *earlier, const json_t *input,
                     struct failure *failure);
