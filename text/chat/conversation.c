/* Validates a conversation's structure, so that an error names the faulty message and not a line of
 * the template. */
#include "text/chat/conversation.h"

#include <string.h>

#include "runtime/buffer.h"
#include "runtime/integer.h"
#include "text/chat/request_text.h"
#include "text/json_scan.h"

enum {
    MAX_VALUES = 250000, /* each takes a few hundred bytes once it is parsed */
};

static bool text_member_set(json_t *message, const char *key, const char *text, size_t index,
                            struct error *error)
{
    if (!text)
        return error_invalid(error, "messages", "messages[%zu].%s is NULL; give it a string", index,
                             key);
    if (!request_text_check(text, strlen(text), "messages", error))
        return error_wrap(error, "messages[%zu].%s", index, key);
    return json_object_set_new(message, key, json_string_nocheck(text)) == 0 ||
           error_no_memory(error);
}

static bool messages_build(json_t **messages, const troupe_request *request, struct error *error)
{
    *messages = json_array();
    if (!*messages)
        return error_no_memory(error);
    for (size_t i = 0; request->messages && i < request->message_count; i++) {
        json_t *message = json_object();
        if (json_array_append_new(*messages, message) != 0)
            return error_no_memory(error);
        if (!text_member_set(message, "role", request->messages[i].role, i, error) ||
            !text_member_set(message, "content", request->messages[i].content, i, error))
            return false;
    }
    return true;
}

static bool part_append(const json_t *part, struct buffer *joined, struct error *error)
{
    const char *type = json_string_value(json_object_get(part, "type"));
    const json_t *text = json_object_get(part, "text");
    if (type && strcmp(type, "text") != 0)
        return error_invalid(error, "messages_json",
                             "a part of type \"%.40s\" is not supported; send only text", type);
    if (!type || !json_is_string(text))
        return error_invalid(error, "messages_json",
                             "a part must be like {\"type\": \"text\", \"text\": \"...\"}");
    return buffer_append(joined, json_string_value(text), json_string_length(text)) ||
           error_no_memory(error);
}

static bool parts_join(json_t *message, size_t index, const troupe_allocator *allocator,
                       struct error *error)
{
    const json_t *parts = json_object_get(message, "content");
    struct buffer joined = {.allocator = allocator};
    bool is_joined = true;
    for (size_t i = 0; is_joined && i < json_array_size(parts); i++) {
        if (i > 0)
            buffer_append(&joined, "\n", 1);
        is_joined = part_append(json_array_get(parts, i), &joined, error) ||
                    error_wrap(error, "messages[%zu].content[%zu]", index, i);
    }
    if (is_joined) {
        json_t *content = json_stringn_nocheck(joined.size ? joined.bytes : "", joined.size);
        is_joined = json_object_set_new(message, "content", content) == 0 || error_no_memory(error);
    }
    buffer_free(&joined);
    return is_joined;
}

/* Refuses other keys in a message with no content: its text may be under a misspelt key, which no
 * template would read. An assistant's message is exempt, since it has many valid keys. */
static bool keys_check(json_t *message, size_t index, struct error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach(message, key, value)
    {
        if (!json_is_null(value) && strcmp(key, "role") != 0 && strcmp(key, "name") != 0 &&
            strcmp(key, "tool_call_id") != 0)
            return error_invalid(error, "messages_json",
                                 "messages[%zu] has \"%.40s\" but no content; put its text in "
                                 "\"content\"",
                                 index, key);
    }
    return true;
}

/* Some clients attach media beside the content, where no template for text would read them. */
static bool media_check(const json_t *message, size_t index, struct error *error)
{
    static const char *const keys[] = {"audio", "audios", "image", "images", "video", "videos"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(message, keys[i]);
        if (json_object_size(value) || json_array_size(value) || json_string_length(value))
            return error_invalid(error, "messages_json",
                                 "messages[%zu].%s is not supported; send only text", index,
                                 keys[i]);
    }
    return true;
}

static bool calls_check(const json_t *message, size_t index, struct error *error)
{
    const json_t *calls = json_object_get(message, "tool_calls");
    bool is_valid = !calls || json_is_null(calls) || json_is_array(calls);
    for (size_t i = 0; is_valid && i < json_array_size(calls); i++)
        is_valid = json_string_length(json_object_get(tool_function(calls, i), "name")) > 0;
    return is_valid || error_invalid(error, "messages_json",
                                     "messages[%zu].tool_calls must be like [{\"function\": "
                                     "{\"name\": ..., \"arguments\": ...}}]",
                                     index);
}

static bool message_check(json_t *message, size_t index, const troupe_allocator *allocator,
                          struct error *error)
{
    if (!json_is_string(json_object_get(message, "role")))
        return error_invalid(error, "messages_json",
                             "messages[%zu] has no role; it must be like "
                             "{\"role\": \"user\", \"content\": \"...\"}",
                             index);
    if (!media_check(message, index, error) || !calls_check(message, index, error))
        return false;
    const json_t *content = json_object_get(message, "content");
    if (json_is_array(content))
        return parts_join(message, index, allocator, error);
    if (!content || json_is_null(content))
        return message_has_role(message, "assistant") || keys_check(message, index, error);
    return json_is_string(content) ||
           error_invalid(error, "messages_json",
                         "messages[%zu].content must be a string or a list of text parts", index);
}

static bool messages_parse(json_t **messages, const char *text, const troupe_allocator *allocator,
                           struct error *error)
{
    if (!request_json_parse(messages, text, "messages_json", JSON_ARRAY, error))
        return false;
    for (size_t i = 0; i < json_array_size(*messages); i++) {
        if (!message_check(json_array_get(*messages, i), i, allocator, error))
            return false;
    }
    return true;
}

static bool final_message_check(const json_t *messages, struct error *error)
{
    const json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    return json_array_size(json_object_get(message, "tool_calls")) == 0 ||
           error_invalid(error, "continue_final_message",
                         "the final message has tool calls, so it cannot be continued. Add their "
                         "results, and ask for a new reply");
}

static bool roles_keep(struct conversation *conversation, struct error *error)
{
    conversation->sent = json_incref(conversation->messages);
    conversation->sent_roles = json_array();
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        json_t *role = json_object_get(json_array_get(conversation->messages, i), "role");
        if (json_array_append(conversation->sent_roles, role) != 0)
            return error_no_memory(error);
    }
    return true;
}

bool conversation_count_values(struct conversation *conversation, const char *text,
                               const char *field, struct error *error)
{
    struct json_scan scan = {0};
    for (const char *at = text; at && *at && conversation->value_count <= MAX_VALUES; at++) {
        if (!json_scan_string_step(&scan, *at))
            conversation->value_count += *at == ',' || *at == '[' || *at == '{';
    }
    return conversation->value_count <= MAX_VALUES ||
           error_invalid(error, field,
                         "the chat is over the limit of %d JSON values in its messages, tools and "
                         "template variables. Shorten it",
                         MAX_VALUES);
}

bool conversation_read(struct conversation *conversation, const troupe_request *request,
                       const troupe_allocator *allocator, struct error *error)
{
    *conversation = (struct conversation){.tool_listing = marked_text_empty(allocator)};
    const char *json = request->messages_json;
    if (!conversation_count_values(conversation, json, "messages_json", error) ||
        !conversation_count_values(conversation, request->tools_json, "tools_json", error) ||
        !conversation_count_values(conversation, request->template_kwargs_json,
                                   "template_kwargs_json", error))
        return false;
    if (json ? !messages_parse(&conversation->messages, json, allocator, error)
             : !messages_build(&conversation->messages, request, error))
        return false;
    if (json_array_size(conversation->messages) == 0)
        return error_invalid(error, json ? "messages_json" : "messages",
                             "the conversation is empty; give at least one message");
    if (request->continue_final_message && !final_message_check(conversation->messages, error))
        return false;
    const char *tools = request->tool_choice == TROUPE_TOOLS_NONE ? NULL : request->tools_json;
    return roles_keep(conversation, error) &&
           request_json_parse(&conversation->tools, tools, "tools_json", JSON_ARRAY, error) &&
           request_json_parse(&conversation->variables, request->template_kwargs_json,
                              "template_kwargs_json", JSON_OBJECT, error);
}

size_t conversation_last_user(const struct conversation *conversation)
{
    size_t index = json_array_size(conversation->messages) - 1;
    while (index > 0 && !message_has_role(json_array_get(conversation->messages, index), "user"))
        index--;
    return index;
}

size_t conversation_sent_index(const struct conversation *conversation, size_t index)
{
    const json_t *message = json_array_get(conversation->messages, index);
    for (size_t i = 0; i < json_array_size(conversation->sent); i++) {
        if (json_array_get(conversation->sent, i) == message)
            return i;
    }
    /* The message holds a call that was moved out of an earlier one. */
    const json_t *call = json_array_get(json_object_get(message, "tool_calls"), 0);
    for (size_t i = 0; i < json_array_size(conversation->sent); i++) {
        const json_t *calls = json_object_get(json_array_get(conversation->sent, i), "tool_calls");
        for (size_t k = 0; k < json_array_size(calls); k++) {
            if (json_array_get(calls, k) == call)
                return i;
        }
    }
    return 0;
}

void conversation_free(struct conversation *conversation)
{
    json_decref(conversation->messages);
    json_decref(conversation->sent);
    json_decref(conversation->sent_roles);
    json_decref(conversation->tools);
    json_decref(conversation->variables);
    marked_text_free(&conversation->tool_listing);
}
