/* Changes where a chat's prompt ends: inside its final message, or after a block of reasoning. */
#pragma once

#include "text/chat/conversation.h"
#include "text/reply/reply_markup.h"

/* For continue_final_message. The first puts a tag after the final message's text, before it is
 * rendered. The second cuts the prompt at that tag. */
bool final_message_tag(struct conversation *conversation, const troupe_allocator *allocator,
                       struct error *error);
bool final_message_cut(struct marked_text *prompt, struct error *error);

/* Adds an empty block of reasoning to a prompt after which the model would always think. */
bool prompt_skip_thinking(struct marked_text *prompt, const struct reply_markup *markup,
                          struct error *error);
