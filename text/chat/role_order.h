/* Fits the order of a conversation's roles to a template, mostly by joining messages. */
#pragma once

#include "text/chat/conversation_fit.h"

/* Each message must already be in the template's form. */
bool role_order_fit(struct conversation *conversation, const struct fit_options *options,
                    struct error *error);
