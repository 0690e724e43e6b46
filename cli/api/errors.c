/* Maps the library's field names to OpenAI's. */
#include "cli/api/errors.h"

#include <string.h>

#include "cli/base/alloc.h"

/* The name that a request body uses for the field in a library error. */
static json_t *error_param(const char *field)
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
        {"choices", "n"},
        {"timeout_ms", "timeout"},
    };
    for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++) {
        if (strcmp(field, renamed[i][0]) == 0)
            return json_string(renamed[i][1]);
    }
    return field[0] ? json_string_lossy(field, strlen(field)) : json_null();
}

json_t *openai_error_form(const struct http_error *error)
{
    const char *type = error->status == HTTP_TOO_MANY      ? "rate_limit_error"
                       : error->status < HTTP_SERVER_ERROR ? "invalid_request_error"
                                                           : "server_error";
    return alloc_check(json_pack("{s{so ss so ss}}", "error", "message",
                                 json_string_lossy(error->message, strlen(error->message)), "type",
                                 type, "param", error_param(error->field), "code", error->code));
}

json_t *openai_error_body(const struct failure *failure)
{
    struct http_error error = http_error_of(failure);
    return openai_error_form(&error);
}
