/* Checks an envelope as strictly as a body: nothing in it is silently ignored. */
#include "cli/commands/envelope.h"

#include <inttypes.h>
#include <string.h>

#include "cli/base/alloc.h"

bool is_envelope(const json_t *object)
{
    return json_object_get(object, "body") && !json_object_get(object, "prompt") &&
           !json_object_get(object, "messages");
}

bool is_envelope_field(const char *name)
{
    return strcmp(name, "custom_id") == 0 || strcmp(name, "method") == 0 ||
           strcmp(name, "url") == 0 || strcmp(name, "body") == 0;
}

/* Checks one field of an envelope. Every field but `body` is optional. */
static bool field_check(const char *name, const json_t *value, const json_t *body,
                        struct failure *failure)
{
    const char *text = json_c_string(value);
    if (json_is_null(value) || strcmp(name, "body") == 0)
        return true;
    if (strcmp(name, "custom_id") == 0)
        return json_is_string(value) || json_is_integer(value) ||
               fail_field(failure, name, "custom_id must be a string or a whole number");
    if (strcmp(name, "method") == 0)
        return (text && strcmp(text, "POST") == 0) ||
               fail_field(failure, name, "method must be \"POST\"");
    if (strcmp(name, "url") != 0)
        return fail_field(failure, name, "\"%.60s\" cannot stand beside body. Move it inside",
                          name);

    bool is_chat = json_is_array(json_object_get(body, "messages"));
    const char *route = is_chat ? "/v1/chat/completions" : "/v1/completions";
    return (text && strcmp(text, route) == 0) ||
           fail_field(failure, name, "url must be \"%s\" for a body %s messages", route,
                      is_chat ? "with" : "without");
}

json_t *envelope_unwrap(json_t *envelope, struct failure *failure)
{
    json_t *body = json_object_get(envelope, "body");
    if (!json_is_object(body)) {
        (void)fail_field(failure, "body", "body must be the request, as an object");
        return NULL;
    }
    const char *name;
    json_t *value;
    json_object_foreach(envelope, name, value)
    {
        if (!field_check(name, value, body, failure))
            return NULL;
    }
    return body;
}

/* "error" is for a request that got no response at all, which cannot happen here. */
json_t *envelope_wrap(json_t *custom_id, uint64_t number, int http_status, json_t *body)
{
    SCOPED char *id = alloc_format("batch_req_%" PRIu64, number);
    return alloc_check(json_pack("{ss sO s{si ss so} sn}", "id", id, "custom_id", custom_id,
                                 "response", "status_code", http_status, "request_id", id, "body",
                                 body, "error"));
}
