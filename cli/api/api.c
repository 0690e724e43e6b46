/* Renames the field of a failure, from the library's names to a chat request's, and from those to
 * an API's own. */
#include "cli/api/api.h"

#include <stdio.h>
#include <string.h>

const char *chat_field_name(const char *field)
{
    static const char *const renamed[][2] = {
        {"prompt_tokens", "prompt"},
        {"messages_json", "messages"},
        {"tools_json", "tools"},
        {"template_kwargs_json", "chat_template_kwargs"},
        {"stop_tokens", "stop_token_ids"},
        {"logit_biases", "logit_bias"},
        {"json_schema", "response_format"},
        {"one_of", "guided_choice"},
        {"tool_name", "tool_choice"},
        {"allowed_tools", "tool_choice"},
        {"no_generation_prompt", "add_generation_prompt"},
        {"no_special_tokens", "add_special_tokens"},
        {"chat_special_tokens", "add_special_tokens"},
        {"keep_stop_string", "include_stop_str_in_output"},
        {"choices", "n"},
        {"timeout_ms", "timeout"},
    };
    for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++) {
        if (strcmp(field, renamed[i][0]) == 0)
            return renamed[i][1];
    }
    return field;
}

/* A message that opens with the field's name opens with the new one. Any other gains it. */
static void field_rename(struct failure *failure, const char *name)
{
    struct failure old = *failure;
    size_t size = strlen(old.field);
    if (strncmp(old.message, old.field, size) == 0 && old.message[size] == ' ')
        failure_format(failure, old.status, name, "%s%s", name, old.message + size);
    else
        failure_format(failure, old.status, name, "%s: %s", name, old.message);
}

bool fail_renamed(const struct api *api, struct failure *failure)
{
    const char *field = chat_field_name(failure->field);
    for (const struct field_name *name = api->names; name && name->chat; name++) {
        if (strcmp(field, name->chat) == 0 && strcmp(field, name->own) != 0) {
            field_rename(failure, name->own);
            return false;
        }
    }
    if (field != failure->field)
        snprintf(failure->field, sizeof failure->field, "%s", field);
    return false;
}
