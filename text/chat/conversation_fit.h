/* Converts a conversation from the form that OpenAI's clients send into the form that a template
 * expects, so that the template leaves none of it out. */
#pragma once

#include "text/chat/conversation.h"
#include "text/reply/reply_markup.h"

struct fit_options {
    const struct template_traits *traits;
    const struct call_format *format;
    const char *call_example; /* set only if the tools must be listed in the system prompt */
    bool keeps_markup;        /* reasoning, tools, calls, names and turns stay as they are */
    const troupe_allocator *allocator;
};

bool conversation_fit(struct conversation *conversation, const struct fit_options *options,
                      struct error *error);
