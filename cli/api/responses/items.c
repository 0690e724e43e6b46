/* A run of the assistant's items (reasoning, text and calls) becomes the one message that a chat
 * completion would have returned. Every other item becomes a message of its own. */
#include "cli/api/responses/items.h"

#include <string.h>

#include "cli/api/fields.h"
#include "cli/api/responses/tools.h"
#include "cli/base/buffer.h"

struct item_reader {
    json_t *messages;
    struct buffer *origins;
    json_t *call_ids;     /* a set: those of the calls so far */
    json_t *answered_ids; /* a set: those of all the outputs */

    /* The assistant's message that is being gathered. */
    struct buffer text;
    struct buffer reasoning;
    json_t *calls;
    bool is_open;
    bool ends_in_text;
};

#define fail_item(failure, ...) fail_field(failure, "input", __VA_ARGS__)

static bool part_read(struct buffer *text, const json_t *part, struct failure *failure)
{
    static const char *const types[] = {"input_text",     "output_text",  "text",
                                        "reasoning_text", "summary_text", "refusal"};
    const char *type = json_c_string(json_member(part, "type"));
    if (!type)
        return fail_item(failure, "a part must be an object whose type is a string");
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (strcmp(type, types[i]) != 0)
            continue;
        const char *key = strcmp(type, "refusal") == 0 ? "refusal" : "text";
        const json_t *value = json_member(part, key);
        buffer_append(text, json_string_value(value), json_string_length(value));
        return json_is_string(value) || fail_item(failure, "%s must be a string", key);
    }
    return fail_item(failure, "\"%.60s\" is not supported: the model reads only text", type);
}

/* Appends a member that is a string or a list of parts. Newlines join the parts, as in a chat. */
static bool text_read(struct buffer *text, const json_t *item, const char *key,
                      struct failure *failure)
{
    const json_t *value = json_member(item, key);
    if (!json_is_string(value) && !json_is_array(value))
        return fail_item(failure, "%s must be a string, or a list of text parts", key);
    buffer_append(text, json_string_value(value), json_string_length(value));
    for (size_t i = 0; i < json_array_size(value); i++) {
        buffer_append_text(text, i ? "\n" : "");
        if (!part_read(text, json_array_get(value, i), failure))
            return fail_wrap(failure, "%s[%zu]", key, i);
    }
    return true;
}

static json_t *text_take(struct buffer *text)
{
    json_t *string = json_string_lossy(text->bytes, text->size);
    buffer_free(text);
    return string;
}

static void assistant_close(struct item_reader *state)
{
    if (!state->is_open)
        return;
    json_t *content = state->text.bytes || !state->calls ? text_take(&state->text) : json_null();
    json_t *reasoning = state->reasoning.size ? text_take(&state->reasoning) : NULL;
    json_array_append_new(
        state->messages,
        alloc_check(json_pack("{ss so so* so*}", "role", "assistant", "content", content,
                              "reasoning_content", reasoning, "tool_calls", state->calls)));
    state->calls = NULL;
    state->is_open = state->ends_in_text = false;
}

/* Returns the message, or NULL on failure. */
static json_t *message_add(struct item_reader *state, const char *role, const json_t *item,
                           const char *key, struct failure *failure)
{
    assistant_close(state);
    if (!text_read(&state->text, item, key, failure))
        return NULL;
    json_t *message =
        alloc_check(json_pack("{ss so}", "role", role, "content", text_take(&state->text)));
    json_array_append_new(state->messages, message);
    return message;
}

static bool message_read(struct item_reader *state, const json_t *item, struct failure *failure)
{
    const json_t *role = json_member(item, "role");
    if (json_member(item, "tool_calls"))
        return fail_item(failure, "tool_calls is not supported. Send function_call items");
    if (text_is(role, "user") || text_is(role, "system") || text_is(role, "developer"))
        return message_add(state, json_string_value(role), item, "content", failure);
    if (!text_is(role, "assistant"))
        return fail_item(failure,
                         "role must be \"user\", \"assistant\", \"system\" or \"developer\"");
    if (state->ends_in_text)
        assistant_close(state);
    state->is_open = state->ends_in_text = true;
    return text_read(&state->text, item, "content", failure);
}

/* A summary stands in for reasoning that the item lacks. encrypted_content is another server's. */
static bool reasoning_read(struct item_reader *state, const json_t *item, struct failure *failure)
{
    const json_t *content = json_member(item, "content");
    bool has_content = content && (!json_is_array(content) || json_array_size(content) > 0);
    const char *key = has_content ? "content" : "summary";
    size_t size = state->reasoning.size;
    if (json_member(item, key) && !text_read(&state->reasoning, item, key, failure))
        return false;
    if (state->reasoning.size > size) {
        state->is_open = true;
        state->ends_in_text = false;
    }
    return true;
}

static const char *call_id_of(const json_t *item)
{
    return json_c_string(json_member(item, "call_id"));
}

static bool call_read(struct item_reader *state, const json_t *item, struct failure *failure)
{
    const char *id = call_id_of(item);
    json_t *arguments = json_member(item, "arguments");
    SCOPED char *name = tool_name_of(item);
    if (!id || !name || !json_is_string(arguments))
        return fail_item(failure, "a function_call needs call_id, name and arguments, as strings");
    /* A call that was cut short, and that nobody answered, was never made. */
    if (text_is(json_member(item, "status"), "incomplete") &&
        !json_object_get(state->answered_ids, id))
        return true;
    json_object_set_new(state->call_ids, id, json_true());
    state->calls = state->calls ? state->calls : alloc_check(json_array());
    json_array_append_new(state->calls, chat_call_new(json_member(item, "call_id"),
                                                      json_string(name), json_incref(arguments)));
    state->is_open = true;
    state->ends_in_text = false;
    return true;
}

static bool output_read(struct item_reader *state, const json_t *item, struct failure *failure)
{
    const char *id = call_id_of(item);
    if (!id)
        return fail_item(failure, "a function_call_output needs a string as call_id");
    if (!json_object_get(state->call_ids, id))
        return fail_item(failure,
                         "no earlier function_call has the call_id \"%.80s\". Send the call before "
                         "its output, or give previous_response_id",
                         id);
    json_t *message = message_add(state, "tool", item, "output", failure);
    if (message)
        json_object_set(message, "tool_call_id", json_member(item, "call_id"));
    return message;
}

static bool item_read(struct item_reader *state, const json_t *item, struct failure *failure)
{
    const json_t *type = json_member(item, "type");
    if (!json_is_object(item) || (type && !json_c_string(type)))
        return fail_item(failure, "an item must be an object, and its type a string");
    if (!type || text_is(type, "message"))
        return message_read(state, item, failure);
    if (text_is(type, "reasoning"))
        return reasoning_read(state, item, failure);
    if (text_is(type, "function_call"))
        return call_read(state, item, failure);
    if (text_is(type, "function_call_output"))
        return output_read(state, item, failure);
    return fail_item(failure,
                     "\"%.60s\" is not supported. An item may be a message, reasoning, "
                     "function_call, function_call_output or item_reference",
                     json_string_value(type));
}

static void answers_note(struct item_reader *state, const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (text_is(json_member(item, "type"), "function_call_output") && call_id_of(item))
            json_object_set_new(state->answered_ids, call_id_of(item), json_true());
    }
}

/* Counts the assistant's message that is being gathered too. */
static size_t message_count(const struct item_reader *state)
{
    return json_array_size(state->messages) + state->is_open;
}

static bool list_read(struct item_reader *state, const json_t *items, bool is_input,
                      struct failure *failure)
{
    for (size_t i = 0; i < json_array_size(items); i++) {
        size_t count = message_count(state);
        if (!item_read(state, json_array_get(items, i), failure))
            return fail_wrap(failure, "input[%zu]", i);
        if (message_count(state) > count)
            origin_add(state->origins, is_input ? "input[%zu]" : "stored item %zu", i);
    }
    return true;
}

bool items_translate(struct chat_body *chat, const json_t *earlier, const json_t *input,
                     struct failure *failure)
{
    struct item_reader state = {.messages = json_object_get(chat->fields, "messages"),
                                .origins = &chat->message_origins,
                                .call_ids = alloc_check(json_object()),
                                .answered_ids = alloc_check(json_object())};
    answers_note(&state, earlier);
    answers_note(&state, input);
    bool is_read =
        list_read(&state, earlier, false, failure) && list_read(&state, input, true, failure);
    assistant_close(&state);
    buffer_free(&state.text);
    buffer_free(&state.reasoning);
    json_decref(state.call_ids);
    json_decref(state.answered_ids);
    return is_read;
}
