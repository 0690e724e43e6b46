/* Streams the answer to a conversation, or to a raw prompt, onto stdout. */
#pragma once

#include "cli/base/buffer.h"
#include "cli/commands/session.h"

/* Whether prompts go through the chat template. */
bool answer_uses_template(const struct session *session);

/* Appends to a JSON array of messages. Fails if the content is not UTF-8. */
bool conversation_add(json_t *messages, const char *role, const char *content, size_t size,
                      struct failure *failure);

/* Without the template, the last message is the prompt. What was printed is appended to `text`,
 * even on failure. Ctrl-C cancels the request, and is a quiet failure. */
bool answer_stream(struct session *session, const json_t *messages, struct buffer *text,
                   struct failure *failure);
