/* Adapts each message's reasoning, calls, content, name and role, and then moves the system prompt
 * if need be. */
#include "text/chat/conversation_fit.h"

#include "runtime/json_text.h"
#include "text/chat/request_text.h"

static void string_append(struct buffer *text, const json_t *string)
{
    buffer_append(text, json_string_value(string), json_string_length(string));
}

static void text_append(struct buffer *text, const char *more)
{
    buffer_append(text, more, strlen(more));
}

/* Takes ownership of `value`, which is NULL if memory ran out. */
static bool member_set(json_t *object, const char *key, json_t *value, struct error *error)
{
    return json_object_set_new(object, key, value) == 0 || error_no_memory(error);
}

/* Frees `text`. */
static bool content_set(json_t *message, struct buffer *text, struct error *error)
{
    json_t *content =
        text->failed ? NULL : json_stringn_nocheck(text->size ? text->bytes : "", text->size);
    buffer_free(text);
    return member_set(message, "content", content, error);
}

/* ---- Reasoning ---- */

/* Clients that send several of the keys give each the same text. */
static bool reasoning_find(json_t *message, json_t **reasoning, struct error *error)
{
    const char *found_key = NULL;
    for (const char *const *key = reasoning_keys; *key; key++) {
        json_t *value = json_object_get(message, *key);
        if (json_is_null(value))
            json_object_del(message, *key);
        else if (value && !json_is_string(value))
            return error_invalid(error, "messages_json", "%s must be a string", *key);
        else if (json_string_length(value) == 0)
            continue;
        else if (found_key && !json_equal(value, *reasoning))
            return error_invalid(error, "messages_json", "%s and %s differ; give one of them",
                                 found_key, *key);
        else {
            found_key = *key;
            *reasoning = value;
        }
    }
    return true;
}

static bool reasoning_fit(json_t *message, const char *read_key, struct error *error)
{
    json_t *reasoning = NULL;
    if (!reasoning_find(message, &reasoning, error))
        return false;
    for (const char *const *key = reasoning_keys; reasoning && *key; key++) {
        if ((!read_key || *key == read_key) &&
            !member_set(message, *key, json_incref(reasoning), error))
            return false;
    }
    return true;
}

/* ---- Tool calls ---- */

static bool is_plain_object(const char *text)
{
    json_t *value = json_text_parse(text, strlen(text), JSON_ALLOW_NUL, NULL);
    bool is_object = json_is_object(value);
    json_decref(value);
    return is_object;
}

/* Arguments that would change in parsing stay a string, if the template takes one. Otherwise those
 * that are no object, as in a call that was cut short, become the only member of one. */
static bool arguments_parse(struct conversation *conversation, json_t *function,
                            const struct template_traits *traits, struct error *error)
{
    json_t *given = json_object_get(function, "arguments");
    const char *text = json_string_value(given);
    if (!given || json_is_null(given) || (text && !text[strspn(text, " \t\r\n")]))
        return member_set(function, "arguments", json_object(), error);
    if (!text)
        return true;
    if (!conversation_count_values(conversation, text, "messages_json", error))
        return false;
    if (traits->takes_argument_strings && !is_plain_object(text))
        return true;
    json_t *arguments = NULL;
    if (request_json_read(&arguments, text, "messages_json", error))
        return member_set(function, "arguments", arguments, error);
    json_decref(arguments);
    return error->status != TROUPE_NO_MEMORY &&
           member_set(function, "arguments", json_pack("{sO}", "invalid_json", given), error);
}

static bool calls_move_to_content(struct conversation *conversation, json_t *message,
                                  const struct fit_options *options, struct error *error)
{
    struct buffer text = {.allocator = options->allocator};
    if (!call_content_write(message, options->format, &conversation->placeholder, &text, error))
        return false;
    json_object_del(message, "tool_calls");
    return content_set(message, &text, error);
}

/* Calls move into the content if the template shows none. Where it shows them but not the text
 * beside them, call_text.h restores that text, but only before a marker. */
static bool calls_fit(struct conversation *conversation, json_t *message,
                      const struct fit_options *options, struct error *error)
{
    const struct template_traits *traits = options->traits;
    const struct call_format *format = options->format;
    const json_t *calls = json_object_get(message, "tool_calls");
    if (json_array_size(calls) == 0) {
        json_object_del(message, "tool_calls");
        return true;
    }
    bool loses_text = !traits->shows_text_beside_calls &&
                      json_string_length(json_object_get(message, "content")) > 0;
    bool moves = call_content_can_hold(calls, format) &&
                 (!traits->shows_calls || (loses_text && !format->start));
    bool needs_objects = moves ? format->layout == CALL_PYTHON : traits->takes_argument_objects;
    for (size_t i = 0; needs_objects && i < json_array_size(calls); i++) {
        if (!arguments_parse(conversation, tool_function(calls, i), traits, error))
            return false;
    }
    return !moves || calls_move_to_content(conversation, message, options, error);
}

/* ---- Content and roles ---- */

/* OpenAI's API gives a refusal in place of the content. */
static bool content_fit(json_t *message, const struct template_traits *traits, struct error *error)
{
    const json_t *content = json_object_get(message, "content");
    json_t *refusal = json_object_get(message, "refusal");
    if (json_string_length(content) > 0)
        return true;
    if (json_string_length(refusal) > 0)
        return member_set(message, "content", json_incref(refusal), error);
    if (traits->calls_need_null_content && json_array_size(json_object_get(message, "tool_calls")))
        return member_set(message, "content", json_null(), error);
    return json_is_string(content) || member_set(message, "content", json_string(""), error);
}

/* Puts a speaker's name into the content, unless the template shows names. An assistant's name is
 * left out, since a model could copy it into its reply. */
static bool name_fit(json_t *message, const struct fit_options *options, struct error *error)
{
    const json_t *name = json_object_get(message, "name");
    bool is_speaker = message_has_role(message, "user") || message_has_role(message, "system") ||
                      message_has_role(message, "developer");
    if (options->traits->shows_names || !is_speaker || json_string_length(name) == 0 ||
        json_equal(name, json_object_get(message, "role")))
        return true;
    struct buffer text = {.allocator = options->allocator};
    string_append(&text, name);
    text_append(&text, ": ");
    string_append(&text, json_object_get(message, "content"));
    return content_set(message, &text, error);
}

static bool message_fit(struct conversation *conversation, json_t *message,
                        const struct fit_options *options, struct error *error)
{
    const struct template_traits *traits = options->traits;
    if (!options->keeps_markup && message_has_role(message, "assistant") &&
        !(reasoning_fit(message, traits->reasoning_key, error) &&
          calls_fit(conversation, message, options, error)))
        return false;
    return content_fit(message, traits, error) &&
           (options->keeps_markup || name_fit(message, options, error)) &&
           (traits->has_developer_role || !message_has_role(message, "developer") ||
            member_set(message, "role", json_string("system"), error));
}

/* Moves the text of the first `count` messages to the front of a later one, with blank lines
 * between, and removes them. */
static bool leading_messages_merge(struct conversation *conversation, size_t count, size_t into,
                                   const troupe_allocator *allocator, struct error *error)
{
    json_t *messages = conversation->messages;
    struct buffer text = {.allocator = allocator};
    for (size_t i = 0; i < count; i++) {
        string_append(&text, json_object_get(json_array_get(messages, i), "content"));
        text_append(&text, "\n\n");
    }
    string_append(&text, json_object_get(json_array_get(messages, into), "content"));
    if (!content_set(json_array_get(messages, into), &text, error))
        return false;
    json_t *rest = json_array();
    for (size_t i = count; i < json_array_size(messages); i++) {
        if (json_array_append(rest, json_array_get(messages, i)) != 0) {
            json_decref(rest);
            return error_no_memory(error);
        }
    }
    json_decref(messages);
    conversation->messages = rest;
    conversation->joined_count += count;
    return true;
}

/* How many system and developer messages start the conversation. */
static size_t instruction_count(const json_t *messages)
{
    size_t count = 0;
    for (; count < json_array_size(messages); count++) {
        const json_t *message = json_array_get(messages, count);
        if (!message_has_role(message, "developer") && !message_has_role(message, "system"))
            break;
    }
    return count;
}

/* The template puts the system prompt into the last message only if that is a user's. When the chat
 * ends in a tool's result, this puts it into the last user message instead. */
static bool system_move_to_last_user(struct conversation *conversation,
                                     const troupe_allocator *allocator, struct error *error)
{
    const json_t *messages = conversation->messages;
    size_t last = json_array_size(messages) - 1;
    size_t user = last;
    while (user > 0 && !message_has_role(json_array_get(messages, user), "user"))
        user--;
    return user == 0 || user == last || !message_has_role(json_array_get(messages, 0), "system") ||
           leading_messages_merge(conversation, 1, user, allocator, error);
}

bool conversation_fit(struct conversation *conversation, const struct fit_options *options,
                      struct error *error)
{
    size_t count = instruction_count(conversation->messages);
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        if (!message_fit(conversation, json_array_get(conversation->messages, i), options, error))
            return error->status != TROUPE_NO_MEMORY && error_wrap(error, "messages[%zu]", i);
    }
    if (count > 1 && !options->traits->shows_second_system &&
        !leading_messages_merge(conversation, count - 1, count - 1, options->allocator, error))
        return false;
    return !options->traits->needs_user_last ||
           system_move_to_last_user(conversation, options->allocator, error);
}
