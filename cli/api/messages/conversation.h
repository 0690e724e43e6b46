/* Puts a Messages request's system prompt and messages in a chat request's form. */
#pragma once

#include "cli/api/messages/tools.h"
#include "cli/api/translation.h"

/* Sets `messages` in `chat`, and continue_final_message and reasoning_effort if the conversation
 * calls for them. Applies the conversation's changes to `tools`. */
bool conversation_translate(json_t *body, struct tool_set *tools, struct chat_body *chat,
                            struct failure *failure);
