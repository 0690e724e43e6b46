/* Writes a choice's parts as one text. */
#include "cli/api/completions/completions.h"

#include "cli/api/choices.h"

static bool completion_parse(struct api_request *parsed, json_t *body,
                             struct parse_context *context, struct failure *failure)
{
    return field_require(body, "prompt", failure) &&
           api_request_parse(parsed, body, context->info, failure);
}

static void delta_plan(struct reply_writer *writer)
{
    choice_plan_open(writer, "text");
    reply_plan_joined(writer, TROUPE_PART_TEXT);
    choice_plan_close(writer);
}

const struct api completions_api = {
    .parse = completion_parse,
    .begin = choices_plan_begin,
    .delta = delta_plan,
    .end = choices_plan_end,
    .error = choices_plan_error,
};
