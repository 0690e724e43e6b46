/* Neighbouring messages of one role make a turn. An assistant's turn becomes one chat message. A
 * user's turn becomes a message for each tool result, and then one for its text.
 * Always: a block is shown to the model, or holds nothing to show, or is refused by name. */
#include "cli/api/messages/conversation.h"

#include <string.h>

#include "cli/api/fields.h"
#include "cli/base/buffer.h"
#include "cli/base/json_reals.h"

/* Claude Code opens its system prompt with this line for Anthropic's billing. The line varies, so
 * it would keep the rest of the prompt out of the prefix cache. */
#define BILLING_PREFIX "x-anthropic-billing-header:"

#define SYSTEM_FIELD SIZE_MAX /* in place of a message's index */

/* Where a block may be. The first three are also a turn's role. */
enum place {
    IN_SYSTEM = 1,
    IN_USER = 2,
    IN_ASSISTANT = 4,
    IN_RESULT = 8,
    ANYWHERE = 15,
};

struct turn {
    enum place role;
    size_t index; /* of its first message, or SYSTEM_FIELD */
    bool has_results;
    struct buffer text;
    json_t *calls;
    struct buffer reasoning;
};

struct conversation {
    struct chat_body *chat;
    json_t *messages; /* in `chat` */
    struct tool_set *tools;
    struct turn turn;
    size_t index; /* of the message that is being read */
};

/* What is being read, and where its text goes. */
struct content {
    enum place place;
    struct buffer *text;
    bool resumes; /* the block goes on with text or thinking that another block interrupted */
};

/* ---- Turns ---- */

static struct turn turn_new(enum place role, size_t index)
{
    return (struct turn){role, index, .calls = alloc_check(json_array())};
}

static void turn_free(struct turn *turn)
{
    buffer_free(&turn->text);
    json_decref(turn->calls);
    buffer_free(&turn->reasoning);
}

static bool turn_is_empty(const struct turn *turn)
{
    return !turn->text.size && !json_array_size(turn->calls) && !turn->reasoning.size;
}

static void message_add(struct conversation *conversation, size_t index, json_t *message)
{
    json_array_append_new(conversation->messages, alloc_check(message));
    origin_add(&conversation->chat->message_origins,
               index == SYSTEM_FIELD ? "system" : "messages[%zu]", index);
}

static void turn_write(struct conversation *conversation)
{
    const struct turn *turn = &conversation->turn;
    if (turn_is_empty(turn) && (turn->role == IN_SYSTEM || turn->has_results))
        return;
    const char *role = turn->role == IN_SYSTEM ? "system"
                       : turn->role == IN_USER ? "user"
                                               : "assistant";
    const struct buffer *thought = &turn->reasoning;
    json_t *message =
        json_pack("{ss so so* sO*}", "role", role, "content",
                  json_string_lossy(turn->text.bytes, turn->text.size), "reasoning_content",
                  thought->size ? json_string_lossy(thought->bytes, thought->size) : NULL,
                  "tool_calls", json_array_size(turn->calls) ? turn->calls : NULL);
    message_add(conversation, turn->index, message);
}

/* Ends the current turn, unless it has this role. */
static void turn_enter(struct conversation *conversation, enum place role)
{
    if (conversation->turn.role == role)
        return;
    turn_write(conversation);
    turn_free(&conversation->turn);
    conversation->turn = turn_new(role, conversation->index);
}

/* ---- Blocks ---- */

typedef bool block_reader(struct conversation *conversation, struct content content, json_t *block,
                          struct failure *failure);

static bool content_read(struct conversation *conversation, struct content content,
                         const char *name, json_t *value, struct failure *failure);

static void text_add(struct content content, const char *bytes, size_t size)
{
    if (content.text->size && size && !content.resumes)
        buffer_append_text(content.text, "\n");
    buffer_append(content.text, bytes, size);
}

static bool text_read(struct conversation *conversation, struct content content, json_t *block,
                      struct failure *failure)
{
    (void)conversation;
    json_t *text = json_object_get(block, "text");
    if (!json_is_string(text))
        return fail_field(failure, "messages", "text must be a string");
    const char *bytes = json_string_value(text);
    bool is_billing = content.place == IN_SYSTEM &&
                      strncmp(bytes, BILLING_PREFIX, strlen(BILLING_PREFIX)) == 0 &&
                      !memchr(bytes, '\n', json_string_length(text) - 1);
    if (!is_billing)
        text_add(content, bytes, json_string_length(text));
    return true;
}

static bool thinking_read(struct conversation *conversation, struct content content, json_t *block,
                          struct failure *failure)
{
    content.text = &conversation->turn.reasoning;
    const json_t *text = json_object_get(block, "thinking");
    if (!json_is_string(text))
        return fail_field(failure, "messages", "thinking must be a string");
    text_add(content, json_string_value(text), json_string_length(text));
    return true;
}

static bool tool_use_read(struct conversation *conversation, struct content content, json_t *block,
                          struct failure *failure)
{
    (void)content;
    json_t *id = json_object_get(block, "id");
    json_t *name = json_object_get(block, "name");
    const json_t *input = json_object_get(block, "input");
    if (!json_is_string(id) || !json_string_length(name) || !json_is_object(input))
        return fail_field(failure, "messages",
                          "a tool_use must have an id, a name, and an input that is an object");
    SCOPED char *arguments = json_dumps_with_short_reals(input);
    json_array_append_new(conversation->turn.calls,
                          chat_call_new(id, json_incref(name), json_string(arguments)));
    return true;
}

/* A chat message has no mark for a tool that failed, so its text says so. */
static bool tool_result_read(struct conversation *conversation, struct content content,
                             json_t *block, struct failure *failure)
{
    json_t *id = json_object_get(block, "tool_use_id");
    if (!json_is_string(id))
        return fail_field(failure, "messages", "a tool_result must have a tool_use_id");
    const json_t *is_error = json_member(block, "is_error");
    if (is_error && !json_is_boolean(is_error))
        return fail_field(failure, "messages", "is_error must be true or false");
    if (!keys_check(block,
                    KEYS("type", "tool_use_id", "content", "is_error", "status", "cache_control"),
                    "messages", "the tool_result", failure))
        return false;
    struct buffer text = {0};
    content = (struct content){IN_RESULT, .text = &text};
    if (json_is_true(is_error) || text_is(json_object_get(block, "status"), "failed"))
        buffer_append_text(&text, "Error:");
    json_t *value = json_member(block, "content");
    bool is_read = !value || content_read(conversation, content, "content", value, failure);
    message_add(conversation, conversation->index,
                json_pack("{ss sO so}", "role", "tool", "tool_call_id", id, "content",
                          json_string_lossy(text.bytes, text.size)));
    conversation->turn.has_results = true;
    buffer_free(&text);
    return is_read;
}

static bool tool_reference_read(struct conversation *conversation, struct content content,
                                json_t *block, struct failure *failure)
{
    const char *name = json_c_string(json_object_get(block, "tool_name"));
    if (!name)
        return fail_field(failure, "messages", "a tool_reference must have a tool_name");
    tool_set_load(conversation->tools, name);
    SCOPED char *notice = alloc_format("The tool %s is loaded.", name);
    text_add(content, notice, strlen(notice));
    return true;
}

static bool tool_change_read(struct conversation *conversation, struct content content,
                             json_t *block, struct failure *failure)
{
    (void)content;
    bool is_addition = text_is(json_object_get(block, "type"), "tool_addition");
    return (is_addition ? tool_set_add : tool_set_remove)(conversation->tools,
                                                          json_object_get(block, "tool"), failure);
}

static const struct block_type {
    const char *name;
    enum place places;
    const char *where;
    block_reader *read;
} block_types[] = {
    {"text", ANYWHERE, NULL, text_read},
    {"thinking", IN_ASSISTANT, "an assistant's message", thinking_read},
    {"redacted_thinking", IN_ASSISTANT, "an assistant's message", NULL}, /* it is encrypted */
    {"tool_use", IN_ASSISTANT, "an assistant's message", tool_use_read},
    {"tool_result", IN_USER, "a user's message", tool_result_read},
    {"tool_reference", IN_RESULT, "a tool_result", tool_reference_read},
    {"tool_addition", IN_SYSTEM, "a system message", tool_change_read},
    {"tool_removal", IN_SYSTEM, "a system message", tool_change_read},
    {0},
};

static bool block_read(struct conversation *conversation, struct content content, json_t *block,
                       struct failure *failure)
{
    const char *name = json_c_string(json_object_get(block, "type"));
    if (!name)
        return fail_field(failure, "messages",
                          "a block must be like {\"type\": \"text\", \"text\": ...}");
    const struct block_type *type = block_types;
    while (type->name && strcmp(type->name, name) != 0)
        type++;
    if (!type->name)
        return fail(failure, TROUPE_UNSUPPORTED,
                    "a block of type \"%.60s\" is not supported. Send text, and calls of your own "
                    "tools",
                    name);
    if (!(type->places & content.place))
        return fail_field(failure, "messages", "a %s block belongs in %s", name, type->where);
    return !type->read || type->read(conversation, content, block, failure);
}

static bool content_read(struct conversation *conversation, struct content content,
                         const char *name, json_t *value, struct failure *failure)
{
    if (json_is_string(value))
        text_add(content, json_string_value(value), json_string_length(value));
    else if (!json_is_array(value))
        return fail_field(failure, "messages", "%s must be a string, or a list of blocks", name);
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_t *block = json_array_get(value, i);
        content.resumes = content.place == IN_ASSISTANT && i > 0 &&
                          !json_equal(json_object_get(block, "type"),
                                      json_object_get(json_array_get(value, i - 1), "type"));
        if (!block_read(conversation, content, block, failure))
            return fail_wrap(failure, "%s[%zu]", name, i);
    }
    return true;
}

/* ---- Messages ---- */

/* `is_past` says that a user's message comes later. */
static bool system_message_read(struct conversation *conversation, json_t *message, bool is_past,
                                struct failure *failure)
{
    json_t *config = json_object_get(message, "output_config");
    if (!keys_check(message, KEYS("role", "content", "clear_at", "output_config"), "messages",
                    "the message", failure) ||
        !keys_check(config, KEYS("effort"), "messages", "output_config", failure))
        return false;
    if (json_member(config, "effort"))
        json_object_set(conversation->chat->fields, "reasoning_effort",
                        json_member(config, "effort"));
    json_t *value = json_member(message, "content");
    struct buffer text = {0};
    struct content content = {IN_SYSTEM, .text = &text};
    bool is_read = !value || content_read(conversation, content, "content", value, failure);
    bool is_cleared = is_past && text_is(json_object_get(message, "clear_at"), "next_user_message");
    if (text.size && !is_cleared) {
        turn_enter(conversation, IN_SYSTEM);
        content.text = &conversation->turn.text;
        text_add(content, text.bytes, text.size);
    }
    buffer_free(&text);
    return is_read;
}

static bool message_read(struct conversation *conversation, json_t *message, bool is_past,
                         struct failure *failure)
{
    const json_t *role = json_object_get(message, "role");
    if (text_is(role, "system"))
        return system_message_read(conversation, message, is_past, failure);
    if (!text_is(role, "user") && !text_is(role, "assistant"))
        return fail_field(failure, "messages",
                          "role must be \"user\", \"assistant\" or \"system\"");
    enum place place = text_is(role, "user") ? IN_USER : IN_ASSISTANT;
    turn_enter(conversation, place);
    return keys_check(message, KEYS("role", "content", "cache_control"), "messages", "the message",
                      failure) &&
           content_read(conversation, (struct content){place, .text = &conversation->turn.text},
                        "content", json_object_get(message, "content"), failure);
}

static bool messages_read(struct conversation *conversation, const json_t *messages,
                          struct failure *failure)
{
    size_t count = json_array_size(messages);
    if (count == 0)
        return fail_field(failure, "messages", "messages must be a list of at least one message");
    size_t last_user = count - 1;
    while (last_user > 0 &&
           !text_is(json_object_get(json_array_get(messages, last_user), "role"), "user"))
        last_user--;
    for (size_t i = 0; i < count; i++) {
        conversation->index = i;
        if (!message_read(conversation, json_array_get(messages, i), i < last_user, failure))
            return fail_wrap(failure, "messages[%zu]", i);
    }
    return true;
}

/* The reply continues an assistant's text. After a call or an empty turn, it is a new turn. */
static void last_turn_write(struct conversation *conversation)
{
    const struct turn *turn = &conversation->turn;
    if (turn->role == IN_ASSISTANT && turn_is_empty(turn))
        return;
    turn_write(conversation);
    if (turn->role == IN_ASSISTANT && json_array_size(turn->calls) == 0)
        json_object_set(conversation->chat->fields, "continue_final_message", json_true());
}

bool conversation_translate(json_t *body, struct tool_set *tools, struct chat_body *chat,
                            struct failure *failure)
{
    json_t *system = json_member(body, "system");
    struct conversation conversation = {chat, alloc_check(json_array()), tools,
                                        .turn = turn_new(IN_SYSTEM, system ? SYSTEM_FIELD : 0)};
    json_object_set_new(chat->fields, "messages", conversation.messages);
    struct content content = {IN_SYSTEM, .text = &conversation.turn.text};
    bool is_read = (!system || content_read(&conversation, content, "system", system, failure)) &&
                   messages_read(&conversation, json_object_get(body, "messages"), failure);
    if (is_read)
        last_turn_write(&conversation);
    turn_free(&conversation.turn);
    return is_read;
}
