/* Translates a request's fields to a chat's, and records those that the response repeats.
 * Always: a field is applied, or cannot change the result, or is refused by name. */
#include "cli/api/responses/responses.h"

#include <string.h>

#include "cli/api/fields.h"
#include "cli/api/responses/events.h"
#include "cli/api/responses/history.h"
#include "cli/api/responses/items.h"
#include "cli/api/responses/tools.h"
#include "cli/api/translation.h"
#include "cli/base/json_reals.h"

static const struct field_name names[] = {
    {"messages", "input"},
    {"prompt", "input"},
    {"max_tokens", "max_output_tokens"},
    {"response_format", "text.format"},
    {"reasoning_effort", "reasoning.effort"},
    {NULL, NULL},
};

/* As field_copy, for a field that a chat names differently. `value` may be NULL. */
static bool renamed_copy(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    for (const struct field_name *pair = names; pair->chat; pair++)
        name = strcmp(name, pair->own) == 0 ? pair->chat : name;
    return !value || field_copy(chat, name, value, failure);
}

static bool text_read(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    return keys_check(value, KEYS("format", "verbosity"), name, name, failure) &&
           renamed_copy(chat, "text.format", json_member(value, "format"), failure);
}

static bool reasoning_read(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    const json_t *mode = json_member(value, "mode");
    if (mode && !text_is(mode, "standard"))
        return fail_field(failure, "reasoning.mode",
                          "reasoning.mode is only supported as \"standard\". Use reasoning.effort");
    return keys_check(value, KEYS("effort", "summary", "generate_summary", "context", "mode"), name,
                      name, failure) &&
           renamed_copy(chat, "reasoning.effort", json_member(value, "effort"), failure);
}

#define NO_LOGPROBS "this route gives no logprobs. Use /v1/chat/completions"

/* Every other value is about hosted tools, images or encrypted reasoning, and adds nothing. */
static bool include_check(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    (void)chat;
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (text_is(json_array_get(value, i), "message.output_text.logprobs"))
            return fail_field(failure, name, "include has message.output_text.logprobs, but %s",
                              NO_LOGPROBS);
    }
    return true;
}

static bool metadata_check(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    (void)chat;
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member)
    {
        if (!json_is_string(member))
            return fail_field(failure, name, "metadata[\"%.60s\"] must be a string", key);
    }
    return true;
}

static const struct translated_field fields[] = {
    {"input", TYPED(TYPE_STRING | TYPE_LIST, "a string, or a list of items")},
    {"instructions", TYPED(TYPE_STRING, "a string")},
    {"previous_response_id", TYPED(TYPE_STRING, "a string")},
    {"store", TYPED(TYPE_BOOLEAN, "true or false")},
    {"tools", TYPED(TYPE_LIST, "a list")},
    {.name = "tool_choice"},
    {"prompt_cache_options", TYPED(TYPE_OBJECT, "an object")},
    {"text", text_read, TYPED(TYPE_OBJECT, "an object")},
    {"reasoning", reasoning_read, TYPED(TYPE_OBJECT, "an object")},
    {"include", include_check, TYPED(TYPE_LIST, "a list")},
    {"metadata", metadata_check, TYPED(TYPE_OBJECT, "an object")},

    {"background", .refusal = "a response is made while its client waits"},
    {"conversation", .refusal = "use previous_response_id, or send the whole conversation"},
    {"prompt", .refusal = "this server stores no prompts. Give instructions and input"},
    {"context_management", .refusal = "this server does not compact conversations"},
    {"moderation", .refusal = "this server has no moderation model"},
    {"top_logprobs", .refusal = NO_LOGPROBS},

    {"max_output_tokens", .translate = renamed_copy},
    {"stream", .translate = field_copy},
    {"parallel_tool_calls", .translate = field_copy},
    {"temperature", .translate = field_copy},
    {"top_p", .translate = field_copy},
    {"stop", .translate = field_copy},

    /* These cannot change the result, nor can those that a chat skips. */
    {"image", TYPED(TYPE_OBJECT, "an object of options")},
    {.name = "access_programs"},
    {.name = "background_options"},
    {.name = "client_metadata"},
    {.name = "max_tool_calls"},
    {.name = "personality"},
    {.name = "storage_routing"},
    {.name = "stream_options"},
    {.name = "truncation"},
    {0},
};

static void earlier_reasoning_drop(const json_t *messages)
{
    bool is_earlier = false;
    for (size_t i = json_array_size(messages); i-- > 0;) {
        json_t *message = json_array_get(messages, i);
        is_earlier |= text_is(json_object_get(message, "role"), "user");
        if (is_earlier)
            json_object_del(message, "reasoning_content");
    }
}

/* An earlier response's instructions are not carried over. */
static bool conversation_translate(struct chat_body *chat, struct record *record, json_t *body,
                                   struct parse_context *context, struct failure *failure)
{
    json_t *messages = alloc_check(json_array());
    json_object_set_new(chat->fields, "messages", messages);
    json_t *instructions = json_member(body, "instructions");
    if (json_string_length(instructions) > 0) {
        json_array_append_new(
            messages, alloc_check(json_pack("{ss sO}", "role", "system", "content", instructions)));
        origin_add(&chat->message_origins, "instructions");
    }
    json_t *earlier = alloc_check(json_array());
    bool is_read = history_gather(earlier, record, body, context, failure) &&
                   items_translate(chat, earlier, json_member(body, "input"), failure);
    json_decref(earlier);
    if (text_is(json_member(json_member(body, "reasoning"), "context"), "current_turn"))
        earlier_reasoning_drop(messages);
    return is_read && (json_array_size(messages) > 0 ||
                       fail_field(failure, "input", "input must hold at least one message"));
}

/* ---- What the response repeats ---- */

/* A new reference to the member, or else `fallback`. */
static json_t *member_or(const json_t *object, const char *key, json_t *fallback)
{
    json_t *member = json_member(object, key);
    if (!member)
        return fallback;
    json_decref(fallback);
    return json_incref(member);
}

static json_t *format_of(const json_t *body)
{
    json_t *format =
        member_or(json_member(body, "text"), "format", json_pack("{ss}", "type", "text"));
    if (text_is(json_member(format, "type"), "json_schema"))
        json_object_set_new(format, "name", member_or(format, "name", json_string("response")));
    return format;
}

static void settings_record(struct record *record, const json_t *body,
                            const troupe_request *request)
{
    record_set_preamble(record,
                        json_pack("{sO? sO}", "instructions", json_member(body, "instructions"),
                                  "tools", json_member(body, "tools")));
    const struct {
        const char *name;
        json_t *value;
    } members[] = {
        {"previous_response_id", member_or(body, "previous_response_id", json_null())},
        {"max_output_tokens",
         request->max_tokens ? json_integer(request->max_tokens) : json_null()},
        {"metadata", member_or(body, "metadata", json_object())},
        {"tool_choice", member_or(body, "tool_choice", json_string("auto"))},
        {"parallel_tool_calls", json_boolean(!request->single_tool_call)},
        {"temperature", member_or(body, "temperature", json_real_of_float(request->temperature))},
        {"top_p",
         member_or(body, "top_p", json_real_of_float(request->top_p > 0 ? request->top_p : 1))},
        {"text", json_pack("{so}", "format", format_of(body))},
        {"reasoning", json_pack("{ss? sn}", "effort", request->reasoning_effort, "summary")},
        {"truncation", json_string("disabled")},
        {"background", json_false()},
    };
    json_t *settings = alloc_check(json_object());
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        json_object_set_new(settings, members[i].name, alloc_check(members[i].value));
    record_set_members(&record->settings, settings);
}

static bool request_translate(struct api_request *parsed, struct response_state *state,
                              json_t *body, struct parse_context *context, struct failure *failure)
{
    struct chat_body chat = chat_body_new();
    bool is_parsed = fields_translate(chat.fields, body, fields, names, failure) &&
                     conversation_translate(&chat, state->record, body, context, failure) &&
                     tools_translate(chat.fields, &state->namespaced, body, failure) &&
                     chat_body_parse(&chat, &responses_api, context->info, parsed, failure);
    chat_body_free(&chat);
    return is_parsed;
}

static bool responses_parse(struct api_request *parsed, json_t *body, struct parse_context *context,
                            struct failure *failure)
{
    struct record *record = record_create(failure);
    if (!record)
        return false;
    struct response_state *state = response_state_create(record);
    if (!request_translate(parsed, state, body, context, failure)) {
        state->base.destroy(&state->base);
        return false;
    }
    settings_record(record, body, &parsed->request);
    if (json_is_true(json_member(json_member(body, "prompt_cache_options"), "prewarm")))
        api_request_drop_output(parsed);
    state->key = context->key;
    state->store = json_is_false(json_member(body, "store")) ? NULL : context->store;
    if (!state->store)
        buffer_free(&record->input);
    response_state_measure(state);
    parsed->state = &state->base;
    return true;
}

static void count_plan(struct json_writer *json, size_t tokens)
{
    json_plan_literal(json, "{\"object\":\"response.input_tokens\",\"input_tokens\":%zu}", tokens);
}

const struct api responses_api = {
    .parse = responses_parse,
    .names = names,
    .begin = response_begin,
    .delta = response_delta,
    .end = response_end,
    .error = response_error,
    .keeps_output = true,
    .count = count_plan,
};
