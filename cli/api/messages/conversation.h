/* Puts a Messages request's system prompt and messages in a chat request's form. */
#pragma once

#include "cli/api/messages/tools.h"

/* Sets `messages` in `chat`, and continue_final_message and reasoning_effort if the conversation
 * calls for them. Applies the conversation's changes to `tools`. */
bool conversation_translate(json_t *body, struct tool_set *tools, json_t *chat,
                            struct failure *failure);
