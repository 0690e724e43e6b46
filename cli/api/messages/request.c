/* The table of a Messages request's fields.
 * Always: a field is applied, or cannot change the result, or is refused by name. */
#include "cli/api/messages/request.h"

#include <float.h>

#include "cli/api/fields.h"
#include "cli/api/messages/conversation.h"
#include "cli/api/messages/messages.h"
#include "cli/api/scalar_fields.h"
#include "cli/base/alloc.h"

enum {
    ENTRY_BYTES = 1536,   /* the JSON values that stand for one message, block or tool */
    MEDIUM_BUDGET = 4096, /* the fewest budget_tokens for this effort */
    HIGH_BUDGET = 16384,
    MAX_TIMEOUT_MINUTES = 60,
};

const struct field_name messages_field_names[] = {
    {"stop", "stop_sequences"},
    {"response_format", "output_config.format"},
    {"reasoning_effort", "output_config.effort"},
    {"continue_final_message", "messages"},
    {NULL, NULL},
};

/* A chat cannot ask for no output, so messages_body_parse applies a limit of 0. */
static bool limit_translate(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    if (!field_is_integer(value, 0, DBL_MAX))
        return fail_field(failure, name, "%s must be a whole number from 0", name);
    return json_number_value(value) == 0 || field_copy(chat, name, value, failure);
}

static bool stops_translate(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    (void)name;
    return field_copy(chat, "stop", value, failure);
}

static bool format_translate(json_t *chat, const char *name, json_t *format,
                             struct failure *failure)
{
    json_t *schema = json_object_get(format, "schema");
    if (!text_is(json_object_get(format, "type"), "json_schema") || !json_is_object(schema))
        return fail_field(failure, name,
                          "%s must be like {\"type\": \"json_schema\", \"schema\": {...}}", name);
    if (json_object_get(chat, "response_format"))
        return fail_field(failure, name, "give only one of output_config.format and output_format");
    json_t *translated =
        json_pack("{ss s{sO}}", "type", "json_schema", "json_schema", "schema", schema);
    json_object_set_new(chat, "response_format", alloc_check(translated));
    return keys_check(format, KEYS("type", "schema"), name, name, failure);
}

static bool output_config_translate(json_t *chat, const char *name, json_t *config,
                                    struct failure *failure)
{
    json_t *effort = json_member(config, "effort");
    json_t *format = json_member(config, "format");
    if (effort)
        json_object_set(chat, "reasoning_effort", effort);
    return keys_check(config, KEYS("effort", "format"), name, name, failure) &&
           (!format || format_translate(chat, "output_config.format", format, failure));
}

/* Claude Code asks to keep all thinking, which edits nothing. */
static bool edits_check(json_t *chat, const char *name, json_t *management, struct failure *failure)
{
    (void)chat;
    const json_t *edits = json_member(management, "edits");
    if (!json_is_object(management) || (edits && !json_is_array(edits)))
        return fail_field(failure, name, "%s must be like {\"edits\": [...]}", name);
    for (size_t i = 0; i < json_array_size(edits); i++) {
        const char *type = json_c_string(json_object_get(json_array_get(edits, i), "type"));
        const json_t *keep = json_object_get(json_array_get(edits, i), "keep");
        if (!text_is(keep, "all") && !text_is(json_object_get(keep, "type"), "all"))
            return fail(failure, TROUPE_UNSUPPORTED,
                        "%s.edits[%zu]: the edit \"%.60s\" is not supported. Shorten the "
                        "conversation in the client",
                        name, i, type ? type : "");
    }
    return keys_check(management, KEYS("edits"), name, name, failure);
}

static bool resumption_check(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    (void)chat;
    return text_is(json_object_get(value, "type"), "disabled") ||
           fail(failure, TROUPE_UNSUPPORTED,
                "%s is not supported. To go on with a reply, send it as the last message", name);
}

static bool minutes_translate(json_t *chat, const char *name, json_t *value,
                              struct failure *failure)
{
    if (!field_check_integer(name, value, 1, MAX_TIMEOUT_MINUTES, failure))
        return false;
    json_object_set_new(chat, "timeout", json_real(60 * json_number_value(value)));
    return true;
}

#define NO_HOSTED_TOOLS "the server runs no tools. Run them in the client"

static const struct translated_field fields[] = {
    {"max_tokens", .translate = limit_translate},
    {"temperature", .translate = field_copy},
    {"top_p", .translate = field_copy},
    {"stream", .translate = field_copy},
    {"stop_sequences", .translate = stops_translate},
    {"output_config", output_config_translate, TYPED(TYPE_OBJECT, "an object")},
    {"output_format", .translate = format_translate}, /* the older name of output_config.format */
    {"context_management", .translate = edits_check},
    {"server_timeout_minutes", .translate = minutes_translate},
    {"resumption", .translate = resumption_check},
    {"compaction", .refusal = "shorten the conversation in the client"},
    {"mcp_servers", .refusal = NO_HOSTED_TOOLS},
    {"container", .refusal = NO_HOSTED_TOOLS},

    /* These depend on each other, and are translated last. */
    {.name = "system"},
    {.name = "messages"},
    {.name = "tools"},
    {.name = "tool_choice"},
    {.name = "thinking"},

    /* These cannot change the result, nor can those that a chat skips. */
    {.name = "thread"},
    {.name = "cache_control"},
    {.name = "diagnostics"},
    {.name = "speed"},
    {.name = "inference_geo"},
    {.name = "billing_policy"},
    {.name = "fallbacks"},
    {.name = "fallback_credit_token"},
    {0},
};

static bool tools_and_messages_translate(struct chat_body *chat, json_t *body,
                                         struct failure *failure)
{
    struct tool_set tools = tool_set_new();
    json_t *choice = json_member(body, "tool_choice");
    bool is_translated = tool_set_read(&tools, json_member(body, "tools"), failure) &&
                         conversation_translate(body, &tools, chat, failure) &&
                         (!choice || tool_choice_translate(&tools, choice, chat->fields, failure));
    json_object_set_new(chat->fields, "tools", tool_set_list(&tools));
    tool_set_free(&tools);
    return is_translated;
}

/* A chat turns thinking on through its effort, and has no budget. */
static void effort_default_set(json_t *chat, const json_t *budget)
{
    double tokens = budget ? json_number_value(budget) : MEDIUM_BUDGET;
    const char *effort = tokens < MEDIUM_BUDGET ? "low" : tokens < HIGH_BUDGET ? "medium" : "high";
    if (!json_object_get(chat, "reasoning_effort"))
        json_object_set_new(chat, "reasoning_effort", alloc_check(json_string(effort)));
}

/* "adaptive" leaves the matter to the model and its template. */
static bool thinking_translate(json_t *chat, json_t *thinking, struct failure *failure)
{
    const json_t *type = json_object_get(thinking, "type");
    const json_t *budget = json_member(thinking, "budget_tokens");
    if (budget && !json_is_number(budget))
        return fail_field(failure, "thinking", "thinking.budget_tokens must be a number");
    if (text_is(type, "enabled"))
        effort_default_set(chat, budget);
    else if (text_is(type, "disabled") || text_is(type, "between_tools"))
        json_object_set_new(chat, "reasoning_effort", alloc_check(json_string("none")));
    else if (!text_is(type, "adaptive"))
        return fail_field(failure, "thinking",
                          "thinking must be an object whose type is \"enabled\", \"adaptive\" or "
                          "\"disabled\"");
    return keys_check(thinking, KEYS("type", "budget_tokens", "display", "block_binding"),
                      "thinking", "thinking", failure);
}

static bool body_translate(struct chat_body *chat, json_t *body, struct failure *failure)
{
    json_t *thinking = json_member(body, "thinking");
    return fields_translate(chat->fields, body, fields, messages_field_names, failure) &&
           field_require(body, "messages", failure) &&
           tools_and_messages_translate(chat, body, failure) &&
           (!thinking || thinking_translate(chat->fields, thinking, failure));
}

bool messages_body_parse(struct api_request *parsed, json_t *body, const troupe_info *info,
                         struct failure *failure)
{
    struct chat_body chat = chat_body_new();
    bool is_parsed = body_translate(&chat, body, failure) &&
                     chat_body_parse(&chat, &messages_api, info, parsed, failure);
    chat_body_free(&chat);
    if (is_parsed && field_is_integer(json_object_get(body, "max_tokens"), 0, 0))
        api_request_drop_output(parsed);
    if (is_parsed && json_member(body, "output_format"))
        parsed->origins.form = "output_format";
    return is_parsed;
}

/* Counts a list's elements, and those of the lists that are their `content`, down to `depth`. */
static size_t entries_count(const json_t *list, int depth)
{
    size_t count = json_array_size(list);
    for (size_t i = 0; depth > 0 && i < json_array_size(list); i++)
        count += entries_count(json_object_get(json_array_get(list, i), "content"), depth - 1);
    return count;
}

size_t messages_body_translation_bytes(const json_t *body)
{
    return ENTRY_BYTES * (entries_count(json_object_get(body, "messages"), 2) +
                          entries_count(json_object_get(body, "system"), 0) +
                          entries_count(json_object_get(body, "tools"), 0));
}
