/* A request's chat input, checked and turned into the JSON that a template takes. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "runtime/error.h"
#include "text/chat/call_content.h"

struct conversation {
    json_t *messages;
    json_t *tools;       /* or NULL */
    json_t *variables;   /* or NULL */
    json_t *sent_roles;  /* each message's role, as the caller sent it */
    size_t joined_count; /* leading messages that were merged into a later one */
    size_t value_count;
    struct markup_placeholder placeholder;
};

static inline bool message_has_role(const json_t *message, const char *role)
{
    return strcmp(json_string_value(json_object_get(message, "role")), role) == 0;
}

/* Reads messages or messages_json, tools_json and template_kwargs_json. Content given as text parts
 * is joined with newlines. Call conversation_free even if it fails. */
bool conversation_read(struct conversation *conversation, const troupe_request *request,
                       const troupe_allocator *allocator, struct error *error);
/* Call it before parsing any of the conversation's JSON texts. It fails once those texts together
 * hold too many values. Accepts NULL text. */
bool conversation_count_values(struct conversation *conversation, const char *text,
                               const char *field, struct error *error);
void conversation_free(struct conversation *conversation);
