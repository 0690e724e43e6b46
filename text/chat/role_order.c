/* Joins the first instructions, makes instructions and tools' results the user's, and makes the two
 * speakers alternate, each only for a template that needs it. */
#include "text/chat/role_order.h"

#include "text/chat/message_edit.h"

#define RESULT_START "<tool_response>\n"
#define RESULT_END "\n</tool_response>"

/* Moves the text of the first `count` messages to the front of a later one, with blank lines
 * between, and removes them. */
static bool leading_messages_merge(struct conversation *conversation, size_t count, size_t into,
                                   const troupe_allocator *allocator, struct error *error)
{
    json_t *messages = conversation->messages;
    struct buffer text = {.allocator = allocator};
    for (size_t i = 0; i < count; i++) {
        string_append(&text, "", json_object_get(json_array_get(messages, i), "content"));
        buffer_append(&text, "\n\n", strlen("\n\n"));
    }
    string_append(&text, "", json_object_get(json_array_get(messages, into), "content"));
    if (!text_set(json_array_get(messages, into), "content", &text, error))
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
    return true;
}

/* The template puts the system prompt into the last message only if that is a user's. When the chat
 * ends in a tool's result, this puts it into the last user message instead. */
static bool system_move_to_last_user(struct conversation *conversation,
                                     const troupe_allocator *allocator, struct error *error)
{
    const json_t *messages = conversation->messages;
    size_t last = json_array_size(messages) - 1;
    size_t user = conversation_last_user(conversation);
    return user == 0 || user == last || !message_has_role(json_array_get(messages, 0), "system") ||
           leading_messages_merge(conversation, 1, user, allocator, error);
}

static bool instructions_demote(const json_t *messages, size_t first, struct error *error)
{
    for (size_t i = first; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (message_is_instruction(message) &&
            !member_set(message, "role", json_string("user"), error))
            return false;
    }
    return true;
}

/* Makes each run of results one message from the user. */
static bool results_demote(struct conversation *conversation, const troupe_allocator *allocator,
                           struct error *error)
{
    json_t *messages = conversation->messages;
    conversation->messages = json_array();
    struct buffer text = {.allocator = allocator};
    bool is_done = true;
    for (size_t i = 0; is_done && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const json_t *next = json_array_get(messages, i + 1);
        if (message_has_role(message, "tool")) {
            buffer_append(&text, RESULT_START, strlen(RESULT_START));
            string_append(&text, "", json_object_get(message, "content"));
            buffer_append(&text, RESULT_END, strlen(RESULT_END));
            if (next && message_has_role(next, "tool")) {
                buffer_append(&text, "\n", 1);
                continue;
            }
            json_object_del(message, "name");
            is_done = text_set(message, "content", &text, error) &&
                      member_set(message, "role", json_string("user"), error);
        }
        is_done = is_done && list_append(conversation->messages, json_incref(message), error);
    }
    json_decref(messages);
    return is_done;
}

static bool can_join(const json_t *message, const json_t *next)
{
    return next && message_call_count(message) == 0 &&
           json_equal(json_object_get(message, "role"), json_object_get(next, "role")) &&
           (message_has_role(message, "user") || message_has_role(message, "assistant"));
}

/* Joins the run of one speaker's messages at `*next` into its last, and advances `*next` past it.
 * Returns that message, or NULL on failure. */
static json_t *run_join(const json_t *messages, size_t *next, const troupe_allocator *allocator,
                        struct error *error)
{
    json_t *message = json_array_get(messages, (*next)++);
    if (!can_join(message, json_array_get(messages, *next)))
        return message;
    struct buffer text = {.allocator = allocator};
    string_append(&text, "", json_object_get(message, "content"));
    while (can_join(message, json_array_get(messages, *next))) {
        message = json_array_get(messages, (*next)++);
        string_append(&text, "\n\n", json_object_get(message, "content"));
    }
    return text_set(message, "content", &text, error) ? message : NULL;
}

/* Such a template wants an answer between a tool's result and the user's next message. */
static bool speakers_alternate(struct conversation *conversation, const troupe_allocator *allocator,
                               struct error *error)
{
    json_t *messages = conversation->messages;
    json_t *joined = conversation->messages = json_array();
    bool is_joined = true;
    for (size_t next = 0; is_joined && next < json_array_size(messages);) {
        bool follows_result =
            next > 0 && message_has_role(json_array_get(messages, next - 1), "tool");
        json_t *message = run_join(messages, &next, allocator, error);
        if (message && follows_result && message_has_role(message, "user"))
            is_joined = list_append(
                joined, json_pack("{ss ss}", "role", "assistant", "content", "OK."), error);
        is_joined = is_joined && message && list_append(joined, json_incref(message), error);
    }
    json_decref(messages);
    return is_joined;
}

static bool roles_change(struct conversation *conversation, const struct fit_options *options,
                         struct error *error)
{
    const struct template_traits *traits = options->traits;
    size_t kept_count = traits->lacks_system_role ? 0 : instruction_count(conversation->messages);
    return (!(traits->needs_system_first || traits->lacks_system_role) ||
            instructions_demote(conversation->messages, kept_count, error)) &&
           (!traits->lacks_tool_role || results_demote(conversation, options->allocator, error)) &&
           (!traits->needs_alternation ||
            speakers_alternate(conversation, options->allocator, error));
}

bool role_order_fit(struct conversation *conversation, const struct fit_options *options,
                    struct error *error)
{
    const struct template_traits *traits = options->traits;
    size_t count = instruction_count(conversation->messages);
    if (count > 1 && !traits->shows_second_system &&
        !leading_messages_merge(conversation, count - 1, count - 1, options->allocator, error))
        return false;
    if (!options->keeps_markup && !roles_change(conversation, options, error))
        return false;
    return !traits->needs_user_last ||
           system_move_to_last_user(conversation, options->allocator, error);
}
