/* Writes an assistant's calls into its content, as the model wrote them, for a template that does
 * not show them. Content cannot spell a control token, so it gets a placeholder for each piece of
 * the calls' markup, which is replaced once the prompt is rendered. */
#pragma once

#include "text/reply/reply_markup.h"

/* Random digits, which no caller can guess. Empty until calls are first written. */
struct markup_placeholder {
    char text[33];
};

/* Whether calls in this format can be written. `format` may be NULL. */
bool call_content_can_hold(const json_t *calls, const struct call_format *format);
/* Appends the message's content and its calls to `text`, which fails if memory runs out. For
 * CALL_PYTHON, each call's arguments must be an object. */
bool call_content_write(const json_t *message, const struct call_format *format,
                        struct markup_placeholder *placeholder, struct buffer *text,
                        struct error *error);
/* Puts the markup in place of each placeholder, as the template's own text. */
bool call_content_expand(struct marked_text *prompt, const struct call_format *format,
                         const struct markup_placeholder *placeholder, struct error *error);
