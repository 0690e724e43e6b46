/* A request's chat input, checked and turned into the JSON that a template takes. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "runtime/error.h"
#include "text/chat/placeholder.h"

struct conversation {
    json_t *messages;
    json_t *tools;     /* or NULL */
    json_t *variables; /* or NULL */
    json_t *sent;      /* the list of messages as it was read, though each may since have changed */
    json_t *sent_roles; /* their roles, as the caller sent them */
    size_t value_count;
    struct placeholder_key placeholder_key;
    struct marked_text tool_listing; /* empty unless it takes the place of `tools` */
};

static inline bool message_has_role(const json_t *message, const char *role)
{
    return strcmp(json_string_value(json_object_get(message, "role")), role) == 0;
}

static inline bool message_is_instruction(const json_t *message)
{
    return message_has_role(message, "developer") || message_has_role(message, "system");
}

/* The number of instructions at the start of the list. */
static inline size_t instruction_count(const json_t *messages)
{
    size_t count = 0;
    while (count < json_array_size(messages) &&
           message_is_instruction(json_array_get(messages, count)))
        count++;
    return count;
}

/* Reads messages or messages_json, tools_json and template_kwargs_json. Content given as text parts
 * is joined with newlines. Call conversation_free even if it fails. */
bool conversation_read(struct conversation *conversation, const troupe_request *request,
                       const troupe_allocator *allocator, struct error *error);
/* Call it before parsing any of the conversation's JSON texts. It fails once those texts together
 * hold too many values. Accepts NULL text. */
bool conversation_count_values(struct conversation *conversation, const char *text,
                               const char *field, struct error *error);
/* The index of the last message from the user, or 0 if there is none. */
size_t conversation_last_user(const struct conversation *conversation);
/* Where the message at `index` was in the caller's list. A call that has been given its own
 * message counts as still in its old one. */
size_t conversation_sent_index(const struct conversation *conversation, size_t index);
void conversation_free(struct conversation *conversation);
