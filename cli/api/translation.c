/* Looks each field up in the API's table, and then among the extensions. */
#include "cli/api/translation.h"

#include <string.h>

#include "cli/api/field_table.h"
#include "cli/api/fields.h"
#include "cli/base/spelling.h"

enum {
    UNCHARGED_BYTES = 64 << 10, /* too little to be worth parsing the body again */
};

static const char *const extensions[] = {
    "cache_salt",
    "chat_template_kwargs",
    "frequency_penalty",
    "ignore_eos",
    "include_stop_str_in_output",
    "keep_markup",
    "logit_bias",
    "max_context",
    "min_p",
    "min_tokens",
    "presence_penalty",
    "priority",
    "repetition_penalty",
    "seed",
    "skip_special_tokens",
    "stop_token_ids",
    "structured_outputs",
    "timeout",
    "top_k",
    "truncate_prompt_tokens",
    NULL,
};

bool field_copy(json_t *chat, const char *name, json_t *value, struct failure *failure)
{
    (void)failure;
    json_object_set(chat, name, value);
    return true;
}

static bool is_neutral(const json_t *value)
{
    return json_is_false(value) || field_is_integer(value, 0, 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static bool field_apply(json_t *chat, const struct translated_field *field, json_t *value,
                        struct failure *failure)
{
    const char *name = field->name;
    if (field->refusal && !is_neutral(value)) {
        failure_format(failure, TROUPE_UNSUPPORTED, name, "%s is not supported: %s", name,
                       field->refusal);
        return false;
    }
    if (field->types && !(field->types & 1U << json_typeof(value)))
        return fail_field(failure, name, "%s must be %s", name, field->types_text);
    return !field->translate || field->translate(chat, name, value, failure);
}

static bool unknown_refuse(const char *name, const struct translated_field *fields,
                           const struct field_name *names, struct failure *failure)
{
    struct spelling spelling = {.typed = name};
    for (; fields->name; fields++)
        spelling_consider(&spelling, fields->name);
    for (const char *const *extension = extensions; *extension; extension++)
        spelling_consider(&spelling, *extension);
    for (; names->chat; names++)
        spelling.nearest = strcmp(name, names->chat) == 0 ? names->own : spelling.nearest;
    return field_refuse_unknown(name, spelling.nearest, failure);
}

static bool field_translate(json_t *chat, const char *name, json_t *value,
                            const struct translated_field *fields, const struct field_name *names,
                            struct failure *failure)
{
    for (const struct translated_field *field = fields; field->name; field++) {
        if (strcmp(name, field->name) == 0)
            return field_apply(chat, field, value, failure);
    }
    for (const char *const *extension = extensions; *extension; extension++) {
        if (strcmp(name, *extension) == 0)
            return field_copy(chat, name, value, failure);
    }
    return request_field_has_no_effect(name, value) || unknown_refuse(name, fields, names, failure);
}

bool fields_translate(json_t *chat, json_t *body, const struct translated_field *fields,
                      const struct field_name *names, struct failure *failure)
{
    const char *name;
    json_t *value;
    json_object_foreach(body, name, value)
    {
        if (!json_is_null(value) && !field_translate(chat, name, value, fields, names, failure))
            return false;
    }
    return true;
}

struct chat_body chat_body_new(void)
{
    return (struct chat_body){.fields = alloc_check(json_object())};
}

/* A translation may add and leave out tools, so an error gives a tool's name, not its index. */
bool chat_body_parse(struct chat_body *chat, const struct api *api, const troupe_info *info,
                     struct api_request *parsed, struct failure *failure)
{
    if (!api_request_parse(parsed, chat->fields, info, failure))
        return fail_renamed(api, &parsed->origins, failure);
    parsed->origins.messages = chat->message_origins;
    chat->message_origins = (struct buffer){0};
    const json_t *tools = json_object_get(chat->fields, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        origin_add(&parsed->origins.tools, "the tool \"%.80s\"",
                   json_string_value(json_object_get(function, "name")));
    }
    return true;
}

void chat_body_free(struct chat_body *chat)
{
    json_decref(chat->fields);
    buffer_free(&chat->message_origins);
}

json_t *chat_tool_new(const char *name, json_t *description, json_t *parameters, json_t *strict)
{
    return alloc_check(json_pack("{ss s{ss sO* sO* sO*}}", "type", "function", "function", "name",
                                 name, "description", description, "parameters", parameters,
                                 "strict", strict));
}

json_t *chat_tool_choice_new(const char *name)
{
    return chat_tool_new(name, NULL, NULL, NULL);
}

json_t *chat_call_new(json_t *id, json_t *name, json_t *arguments)
{
    return alloc_check(json_pack("{sO ss s{so so}}", "id", id, "type", "function", "function",
                                 "name", name, "arguments", arguments));
}

bool tool_callers_check(const json_t *tool, struct failure *failure)
{
    const json_t *callers = json_member(tool, "allowed_callers");
    bool is_direct = !callers;
    for (size_t i = 0; i < json_array_size(callers); i++)
        is_direct |= text_is(json_array_get(callers, i), "direct");
    return is_direct || fail_field(failure, "tools",
                                   "allowed_callers must hold \"direct\": the server runs no code "
                                   "that could call the tool");
}

bool translation_is_charged(struct parse_context *context, size_t bytes)
{
    bool is_charged = bytes <= context->spare_bytes + UNCHARGED_BYTES;
    if (!is_charged)
        context->wanted_bytes = bytes;
    return is_charged;
}
