/* Puts an assistant's text back into a prompt whose template wrote only that message's calls. */
#pragma once

#include "text/reply/reply_markup.h"

/* Inserts each such text before the marker that starts its calls, which is where the model wrote
 * it, and removes its chat_part from `omitted`. */
bool call_text_restore(const json_t *messages, const struct call_format *format,
                       struct marked_text *prompt, struct buffer *omitted, struct error *error);
