/* The table of a Messages request's fields.
 * Always: a field is applied, or is named in docs/messages.md as skipped, or is refused by name. */
#include "cli/api/messages/request.h"

#include "cli/api/fields.h"
#include "cli/api/messages/conversation.h"
#include "cli/api/translation.h"
#include "cli/base/alloc.h"

enum {
    ENTRY_BYTES = 1536,   /* the JSON values that stand for one message, block or tool */
    MEDIUM_BUDGET = 4096, /* the fewest budget_tokens for this effort */
    HIGH_BUDGET = 16384,
};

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
    if (!json_is_object(config))
        return fail_field(failure, name, "%s must be an object", name);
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

static bool hosted_refuse(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    (void)chat;
    return (json_is_array(value) && json_array_size(value) == 0) ||
           fail(failure, TROUPE_UNSUPPORTED,
                "%s is not supported: the server runs no tools. Run them in the client", name);
}

static const struct translated_field fields[] = {
    {"max_tokens", .translate = field_copy},
    {"temperature", .translate = field_copy},
    {"top_p", .translate = field_copy},
    {"stream", .translate = field_copy},
    {"stop_sequences", .translate = stops_translate},
    {"output_config", .translate = output_config_translate},
    {"output_format", .translate = format_translate}, /* the older name of output_config.format */
    {"context_management", .translate = edits_check},
    {"mcp_servers", .translate = hosted_refuse},
    {"container", .translate = hosted_refuse},

    /* These depend on each other, and are translated last. */
    {.name = "system"},
    {.name = "messages"},
    {.name = "tools"},
    {.name = "tool_choice"},
    {.name = "thinking"},

    /* These cannot change the result. */
    {.name = "model"},
    {.name = "metadata"},
    {.name = "thread"},
    {.name = "cache_control"},
    {.name = "diagnostics"},
    {.name = "service_tier"},
    {.name = "speed"},
    {.name = "inference_geo"},
    {.name = "billing_policy"},
    {.name = "fallbacks"},
    {.name = "fallback_credit_token"},
    {0},
};

static bool tools_and_messages_translate(json_t *chat, json_t *body, struct failure *failure)
{
    struct tool_set tools = tool_set_new();
    json_t *choice = json_member(body, "tool_choice");
    bool is_translated = tool_set_read(&tools, json_member(body, "tools"), failure) &&
                         conversation_translate(body, &tools, chat, failure) &&
                         (!choice || tool_choice_translate(&tools, choice, chat, failure));
    json_object_set_new(chat, "tools", tool_set_list(&tools));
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
    return keys_check(thinking, KEYS("type", "budget_tokens", "display"), "thinking", "thinking",
                      failure);
}

json_t *messages_body_translate(json_t *body, struct failure *failure)
{
    json_t *chat = alloc_check(json_object());
    json_t *thinking = json_member(body, "thinking");
    if (fields_translate(chat, body, fields, NULL, failure) &&
        field_require(body, "messages", failure) &&
        tools_and_messages_translate(chat, body, failure) &&
        (!thinking || thinking_translate(chat, thinking, failure)))
        return chat;
    json_decref(chat);
    return NULL;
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
