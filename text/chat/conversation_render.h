/* Renders a conversation, and refuses it if the template leaves out a message, a call or a tool. */
#pragma once

#include "text/chat/conversation_fit.h"
#include "text/template/chat_template.h"

/* `out` starts empty. `limit` may be NULL. The conversation is fit only to be freed afterwards. */
bool conversation_render(struct conversation *conversation, const struct fitting *fitting,
                         const struct chat_template *template, struct render_limit *limit,
                         struct marked_text *out, struct error *error);
