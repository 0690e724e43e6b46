/* Fits a conversation's earlier tool calls, which another model may have made, and their results to
 * a template. */
#pragma once

#include "text/chat/conversation_fit.h"

/* Puts results in the order of their calls. Where the template needs it, this also gives ids its
 * form, gives results their tools' names, and gives each call, or the text beside calls, a message
 * of its own. */
bool call_history_fit(struct conversation *conversation, const struct fit_options *options,
                      struct error *error);
