/* The API's table, and its errors. */
#include "cli/api/messages/messages.h"

#include <string.h>

#include "cli/api/fields.h"
#include "cli/api/messages/reply.h"
#include "cli/api/messages/request.h"
#include "cli/api/reply_writer.h"
#include "cli/api/translation.h"

#define THREAD_NOT_FOUND "thread_not_found"

/* No thread is stored. Anthropic's SDKs answer this error by sending the whole conversation. */
static bool thread_check(const json_t *thread, struct parse_context *context,
                         struct failure *failure)
{
    if (!thread || text_is(json_object_get(thread, "type"), "create"))
        return true;
    context->error_status = HTTP_NOT_FOUND;
    context->error_code = THREAD_NOT_FOUND;
    return fail_field(failure, "thread", "the server stores no threads. Send all the messages");
}

static bool messages_parse(struct api_request *parsed, json_t *body, struct parse_context *context,
                           struct failure *failure)
{
    if (!thread_check(json_member(body, "thread"), context, failure))
        return false;
    if (!translation_is_charged(context, messages_body_translation_bytes(body)))
        return fail_quietly(failure);
    if (!messages_body_parse(parsed, body, context->info, failure))
        return false;
    parsed->state = message_state_create(&parsed->request);
    return true;
}

static const char *error_type(int status)
{
    switch (status) {
    case HTTP_UNAUTHORIZED:
        return "authentication_error";
    case HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_TOO_MANY:
        return "rate_limit_error";
    case HTTP_UNAVAILABLE:
        return "overloaded_error";
    case HTTP_TIMEOUT:
        return "timeout_error";
    default:
        return status < HTTP_SERVER_ERROR ? "invalid_request_error" : "api_error";
    }
}

static json_t *error_make(const struct http_error *error)
{
    json_t *details = strcmp(error->code, THREAD_NOT_FOUND) == 0
                          ? alloc_check(json_pack("{ss}", "error_code", error->code))
                          : NULL;
    return alloc_check(json_pack("{ss so so*}", "type", error_type(error->status), "message",
                                 json_string_lossy(error->message, strlen(error->message)),
                                 "details", details));
}

json_t *anthropic_error_form(const struct http_error *error)
{
    return alloc_check(json_pack("{ss so}", "type", "error", "error", error_make(error)));
}

static void error_plan(struct reply_writer *writer)
{
    struct http_error error = http_error_of(writer->reply->failure);
    reply_plan_event(writer, "error");
    json_plan_literal(&writer->json, ",\"error\":");
    json_plan_value(&writer->json, error_make(&error));
    reply_plan_event_end(writer);
}

static void count_plan(struct json_writer *json, size_t tokens)
{
    json_plan_literal(json, "{\"input_tokens\":%zu}", tokens);
}

const struct api messages_api = {
    .parse = messages_parse,
    .names = messages_field_names,
    .begin = message_plan_begin,
    .delta = message_plan_delta,
    .end = message_plan_end,
    .error = error_plan,
    .count = count_plan,
};
