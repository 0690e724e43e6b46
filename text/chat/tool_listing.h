/* Tells the model about its tools, and how to call them, where the template does not. */
#pragma once

#include "text/chat/conversation.h"

/* Turns the conversation's tools into its tool_listing, and puts the placeholder for that at the
 * end of the system prompt. `example` is a call as the model should write one. */
bool tool_listing_add(struct conversation *conversation, const char *example, struct error *error);
