/* Adapts each message's reasoning, calls, content, name and role, and each tool. call_history.c and
 * role_order.c make the changes that span messages. */
#include "text/chat/conversation_fit.h"

#include "runtime/json_text.h"
#include "text/chat/call_content.h"
#include "text/chat/call_history.h"
#include "text/chat/message_edit.h"
#include "text/chat/request_text.h"
#include "text/chat/role_order.h"
#include "text/chat/tool_listing.h"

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

/* Only the last turn's text could keep the model from answering. */
static bool text_move_to_reasoning(json_t *message, bool is_in_last_turn,
                                   const struct fit_options *options, struct error *error)
{
    const struct template_traits *traits = options->traits;
    const char *key = traits->reasoning_key;
    const json_t *content = json_object_get(message, "content");
    bool moves =
        traits->takes_text_as_reasoning || (traits->shows_text_after_results && is_in_last_turn);
    if (!moves || message_call_count(message) == 0 || json_string_length(content) == 0)
        return true;
    struct buffer text = {.allocator = options->allocator};
    string_append(&text, "", json_object_get(message, key));
    string_append(&text, "\n\n", content);
    json_object_del(message, "content");
    for (const char *const *other = reasoning_keys; *other; other++)
        json_object_del(message, *other); /* a template may prefer any of them */
    return text_set(message, key, &text, error);
}

/* The last message stays text, so that it can be continued. */
static bool reasoning_move_to_parts(const json_t *messages, struct error *error)
{
    for (size_t i = 0; i + 1 < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        json_t *thinking = json_object_get(message, "thinking");
        if (!message_has_role(message, "assistant") || json_string_length(thinking) == 0)
            continue;
        json_t *content = json_object_get(message, "content");
        json_t *parts = json_pack("[{ss sO}]", "type", "thinking", "thinking", thinking);
        bool is_whole =
            json_string_length(content) == 0 ||
            list_append(parts, json_pack("{ss sO}", "type", "text", "text", content), error);
        if (!member_set(message, "content", parts, error) || !is_whole)
            return false;
    }
    return true;
}

/* ---- Tools and their calls ---- */

/* OpenAI's API lets a tool leave these out. */
static bool tools_complete(const json_t *tools, struct error *error)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = tool_function(tools, i);
        if (!json_is_object(function))
            continue;
        if ((!json_is_string(json_object_get(function, "description")) &&
             !member_set(function, "description", json_string(""), error)) ||
            (!json_is_object(json_object_get(function, "parameters")) &&
             !member_set(function, "parameters", json_pack("{ss}", "type", "object"), error)))
            return false;
        json_t *parameters = json_object_get(function, "parameters");
        if (!json_object_get(parameters, "properties") &&
            !member_set(parameters, "properties", json_object(), error))
            return false;
    }
    return true;
}

static bool is_plain_object(const char *text)
{
    json_t *value = json_text_parse(text, strlen(text), JSON_ALLOW_NUL, NULL);
    bool is_object = json_is_object(value);
    json_decref(value);
    return is_object;
}

/* Arguments that would change in parsing stay a string, if the template takes one. Otherwise those
 * that are no object, as in a call that was cut short, become the only member of one. */
static bool arguments_parse(struct conversation *conversation, json_t *function, bool takes_strings,
                            struct error *error)
{
    json_t *given = json_object_get(function, "arguments");
    const char *text = json_string_value(given);
    if (!given || json_is_null(given) || (text && !text[strspn(text, " \t\r\n")]))
        return member_set(function, "arguments", json_object(), error);
    if (!text)
        return true;
    if (!conversation_count_values(conversation, text, "messages_json", error))
        return false;
    if (takes_strings && !is_plain_object(text))
        return true;
    json_t *arguments = NULL;
    if (request_json_read(&arguments, text, "messages_json", error))
        return member_set(function, "arguments", arguments, error);
    json_decref(arguments);
    return error->status != TROUPE_NO_MEMORY &&
           member_set(function, "arguments", json_pack("{sO}", "invalid_json", given), error);
}

static bool arguments_print(json_t *function, const troupe_allocator *allocator,
                            struct error *error)
{
    const json_t *arguments = json_object_get(function, "arguments");
    if (!json_is_object(arguments))
        return true;
    struct buffer text = {.allocator = allocator};
    json_text_append(&text, arguments, JSON_AS_TYPED);
    return text_set(function, "arguments", &text, error);
}

static bool calls_move_to_content(struct conversation *conversation, json_t *message,
                                  const struct fit_options *options, struct error *error)
{
    struct buffer text = {.allocator = options->allocator};
    if (!call_content_write(message, options->format, &conversation->placeholder_key, &text, error))
        return false;
    json_object_del(message, "tool_calls");
    return text_set(message, "content", &text, error);
}

/* Calls move into the content if the template would not show them. Where it shows them but not the
 * text beside them, call_text.h restores that text, but only before a marker. */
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
    bool has_text = json_string_length(json_object_get(message, "content")) > 0;
    bool loses_text = has_text && !traits->shows_text_beside_calls;
    bool moves = call_content_can_hold(calls, format) &&
                 (!traits->shows_calls || (loses_text && !format->start) ||
                  (has_text && traits->calls_need_null_content));
    bool needs_objects = moves ? format->layout == CALL_PYTHON : traits->takes_argument_objects;
    bool takes_strings = !moves && traits->takes_argument_strings;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = tool_function(calls, i);
        if (needs_objects ? !arguments_parse(conversation, function, takes_strings, error)
                          : !arguments_print(function, options->allocator, error))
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
    bool is_speaker = message_has_role(message, "user") || message_is_instruction(message);
    if (options->traits->shows_names || !is_speaker || json_string_length(name) == 0 ||
        json_equal(name, json_object_get(message, "role")))
        return true;
    struct buffer text = {.allocator = options->allocator};
    string_append(&text, "", name);
    buffer_append(&text, ": ", strlen(": "));
    string_append(&text, "", json_object_get(message, "content"));
    return text_set(message, "content", &text, error);
}

static bool message_fit(struct conversation *conversation, json_t *message, bool is_in_last_turn,
                        const struct fit_options *options, struct error *error)
{
    const struct template_traits *traits = options->traits;
    if (!options->keeps_markup && message_has_role(message, "assistant") &&
        !(reasoning_fit(message, traits->reasoning_key, error) &&
          text_move_to_reasoning(message, is_in_last_turn, options, error) &&
          calls_fit(conversation, message, options, error)))
        return false;
    return content_fit(message, traits, error) &&
           (options->keeps_markup || name_fit(message, options, error)) &&
           (traits->has_developer_role || !message_has_role(message, "developer") ||
            member_set(message, "role", json_string("system"), error));
}

bool conversation_fit(struct conversation *conversation, const struct fit_options *options,
                      struct error *error)
{
    const struct template_traits *traits = options->traits;
    bool converts = !options->keeps_markup;
    if (converts && (!call_history_fit(conversation, options, error) ||
                     (traits->needs_whole_tools && !tools_complete(conversation->tools, error))))
        return false;
    size_t last_user = conversation_last_user(conversation);
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        if (!message_fit(conversation, json_array_get(conversation->messages, i), i > last_user,
                         options, error))
            return error->status != TROUPE_NO_MEMORY &&
                   error_wrap(error, "messages[%zu]", conversation_sent_index(conversation, i));
    }
    return (!options->call_example ||
            tool_listing_add(conversation, options->call_example, error)) &&
           role_order_fit(conversation, options, error) &&
           (!converts || !traits->takes_thinking_parts ||
            reasoning_move_to_parts(conversation->messages, error));
}
