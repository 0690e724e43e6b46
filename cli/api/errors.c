/* Builds the body of an error. */
#include "cli/api/errors.h"

#include <string.h>

#include "cli/api/api.h"
#include "cli/base/alloc.h"

static json_t *error_param(const char *field)
{
    const char *name = chat_field_name(field);
    return name[0] ? json_string_lossy(name, strlen(name)) : json_null();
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
