/* The variables that a template gets beside the messages and tools. */
#pragma once

#include "text/chat/conversation.h"
#include "text/template/chat_template.h"

/* What does not depend on the request. Immutable once loaded. */
struct chat_variables {
    json_t *defaults;    /* an object: the engine's template_kwargs_json */
    json_t *thinking_on; /* objects: the template's own switches, in each position */
    json_t *thinking_off;
};

static inline bool request_forbids_thinking(const troupe_request *request)
{
    return request->reasoning_effort && strcmp(request->reasoning_effort, "none") == 0;
}

/* `template` and `defaults_json` may be NULL. Call chat_variables_free even if it fails. */
bool chat_variables_load(struct chat_variables *variables, const struct chat_template *template,
                         const char *defaults_json, const troupe_allocator *allocator,
                         struct error *error);
void chat_variables_free(struct chat_variables *variables);

/* Adds to the conversation's variables. Its own override those that follow from the request's
 * reasoning_effort, and those override the defaults. */
bool chat_variables_apply(const struct chat_variables *variables, const troupe_request *request,
                          struct conversation *conversation, struct error *error);
/* Whether the conversation's own variables leave thinking off, once they have been applied. */
bool chat_variables_keep_thinking_off(const struct chat_variables *variables,
                                      const struct conversation *conversation);
