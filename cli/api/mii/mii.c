/* Translates between MII's field names and a completion's, with one table for both directions. */
#include "cli/api/mii/mii.h"

#include <inttypes.h>
#include <string.h>

#include "cli/api/reply_writer.h"

static const struct field_name names[] = {
    {"prompt", "prompts"},
    {"max_context", "max_length"},
    {"max_tokens", "max_new_tokens"},
    {"min_tokens", "min_new_tokens"},
    {"ignore_eos", "ignore_eos"},
    {"echo", "return_full_text"},
    {"top_p", "top_p"},
    {"top_k", "top_k"},
    {"temperature", "temperature"},
    {"stop", "stop"},
    {"seed", "seed"},
    {NULL, NULL},
};

static bool field_translate(json_t *completion, const char *key, json_t *value,
                            struct failure *failure)
{
    if (strcmp(key, "do_sample") == 0)
        return json_is_boolean(value) || fail_field(failure, key, "%s must be true or false", key);
    if (strcmp(key, "stream") == 0)
        return json_is_false(value) ||
               fail_field(failure, key, "this route does not stream. Use /v1/completions");
    for (const struct field_name *name = names; name->own; name++) {
        if (strcmp(name->own, key) == 0) {
            json_object_set(completion, name->chat, value);
            return true;
        }
    }
    return fail_field(failure, key, "the field \"%.60s\" is not supported", key);
}

static bool fields_translate(json_t *completion, json_t *body, struct failure *failure)
{
    const char *key;
    json_t *value;
    json_object_foreach(body, key, value)
    {
        if (!json_is_null(value) && !field_translate(completion, key, value, failure))
            return false;
    }
    if (json_is_false(json_object_get(body, "do_sample")))
        json_object_set_new(completion, "temperature", json_integer(0));
    return true;
}

static bool mii_parse(struct api_request *parsed, json_t *body, struct parse_context *context,
                      struct failure *failure)
{
    (void)context;
    json_t *completion = alloc_check(json_pack("{sf sf}", "temperature", 1.0, "top_p", 0.9));
    bool is_parsed = field_require(body, "prompts", failure) &&
                     fields_translate(completion, body, failure) &&
                     (api_request_parse(parsed, completion, NULL, failure) ||
                      fail_renamed(&mii_api, &parsed->origins, failure));
    json_decref(completion);
    return is_parsed;
}

static void delta_plan(struct reply_writer *writer)
{
    const troupe_usage *usage = &writer->choice->prompt->usage;
    json_plan_literal(&writer->json, "%c{\"generated_text\":", writer->deltas ? ',' : '[');
    reply_plan_joined(writer, TROUPE_PART_TEXT);
    json_plan_literal(&writer->json,
                      ",\"prompt_length\":%" PRIu64 ",\"generated_length\":%" PRIu64
                      ",\"finish_reason\":\"%s\"}",
                      usage->prompt_tokens, usage->output_tokens,
                      writer->finish.reason == TROUPE_FINISH_LENGTH ? "length" : "stop");
}

static void end_plan(struct reply_writer *writer)
{
    json_plan_literal(&writer->json, "]");
}

const struct api mii_api = {
    .parse = mii_parse, .names = names, .delta = delta_plan, .end = end_plan};
