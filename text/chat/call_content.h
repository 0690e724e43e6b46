/* Writes an assistant's calls into its content, as the model wrote them, for a template that does
 * not show them. Their markup is written as placeholders. */
#pragma once

#include "text/chat/placeholder.h"

/* Whether calls in this format can be written. */
bool call_content_can_hold(const json_t *calls, const struct call_format *format);
/* Appends the message's content and its calls to `text`, which fails if memory runs out. For
 * CALL_PYTHON, each call's arguments must be an object. */
bool call_content_write(const json_t *message, const struct call_format *format,
                        struct placeholder_key *key, struct buffer *text, struct error *error);
