/* Renders a conversation, and refuses it if the template leaves out a message, a call or a tool. */
#pragma once

#include "text/chat/conversation_fit.h"
#include "text/template/chat_template.h"

/* `out` must start empty. `limit` may be NULL. Afterwards the conversation may only be freed. */
bool conversation_render(struct conversation *conversation, const struct fit_options *options,
                         const struct chat_template *template, struct render_limit *limit,
                         struct marked_text *out, struct error *error);
