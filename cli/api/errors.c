/* Maps the library's statuses and field names to those of HTTP and OpenAI. */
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

int openai_error_status(const struct failure *failure)
{
    switch (failure->status) {
    case TROUPE_INVALID:
    case TROUPE_UNSUPPORTED:
    case TROUPE_TOO_LONG:
    case TROUPE_TEMPLATE:
        return HTTP_BAD_REQUEST;
    case TROUPE_BUSY:
        return HTTP_TOO_MANY;
    case TROUPE_TIMEOUT:
        return HTTP_TIMEOUT;
    case TROUPE_CANCELLED:
    case TROUPE_STOPPED:
    case TROUPE_DEVICE:
        return HTTP_UNAVAILABLE;
    default:
        return HTTP_SERVER_ERROR;
    }
}

static json_t *error_body(int http_status, const char *code, const char *field, const char *message)
{
    const char *type = http_status == HTTP_TOO_MANY      ? "rate_limit_error"
                       : http_status < HTTP_SERVER_ERROR ? "invalid_request_error"
                                                         : "server_error";
    return alloc_check(json_pack("{s{so ss so ss}}", "error", "message",
                                 json_string_lossy(message, strlen(message)), "type", type, "param",
                                 error_param(field), "code", code));
}

json_t *openai_error_body(const struct failure *failure)
{
    troupe_status status = failure->status;
    const char *code =
        status == TROUPE_TOO_LONG ? "context_length_exceeded" : troupe_status_name(status);
    return error_body(openai_error_status(failure), code, failure->field, failure->message);
}

json_t *openai_refusal_body(int http_status, const char *code, const char *message)
{
    return error_body(http_status, code, "", message);
}
