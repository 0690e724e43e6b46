/* Translates between MII's field names and OpenAI's, with one table for both directions. */
#include "cli/api/mii/mii.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct name {
    const char *mii;
    const char *ours; /* NULL for a field that this file handles itself */
} names[] = {
    {"prompts", "prompt"},
    {"max_length", "max_context"},
    {"max_new_tokens", "max_tokens"},
    {"min_new_tokens", "min_tokens"},
    {"ignore_eos", "ignore_eos"},
    {"return_full_text", "echo"},
    {"do_sample", NULL},
    {"top_p", "top_p"},
    {"top_k", "top_k"},
    {"temperature", "temperature"},
    {"stop", "stop"},
    {"seed", "seed"},
    {NULL, NULL},
};

void mii_rename_field(struct failure *failure)
{
    for (const struct name *name = names; name->mii; name++) {
        if (name->ours && strcmp(failure->field, name->ours) == 0 &&
            strcmp(name->mii, name->ours) != 0) {
            snprintf(failure->field, sizeof failure->field, "%s", name->mii);
            failure_prepend(failure, "%s", name->mii);
            return;
        }
    }
}

static bool fields_translate(json_t *ours, json_t *body, struct failure *failure)
{
    const char *key;
    json_t *value;
    json_object_foreach(body, key, value)
    {
        const struct name *name = names;
        while (name->mii && strcmp(name->mii, key) != 0)
            name++;
        if (json_is_null(value))
            continue;
        if (!name->mii)
            return fail_field(failure, key, "the field \"%.60s\" is not supported", key);
        if (!name->ours && !json_is_boolean(value))
            return fail_field(failure, key, "%s must be true or false", key);
        if (name->ours)
            json_object_set(ours, name->ours, value);
    }
    if (json_is_false(json_object_get(body, "do_sample")))
        json_object_set_new(ours, "temperature", json_integer(0));
    return true;
}

bool mii_request_parse(struct api_request *parsed, json_t *body, struct failure *failure)
{
    json_t *ours = alloc_check(json_pack("{sf sf}", "temperature", 1.0, "top_p", 0.9));
    bool is_translated = fields_translate(ours, body, failure);
    bool is_parsed = is_translated && api_request_parse(parsed, ours, NULL, failure);
    json_decref(ours);
    if (is_translated && !is_parsed)
        mii_rename_field(failure);
    return is_parsed;
}

bool mii_plan(struct reply_writer *writer)
{
    struct reply_prompt *prompt = &writer->reply->prompts[writer->units];
    writer->is_last = writer->units + 1 == writer->reply->options.prompt_count;
    reply_writer_take(writer, &prompt->choices[0]);
    json_plan_literal(&writer->json, "%c{\"generated_text\":", writer->units ? ',' : '[');
    reply_plan_text(writer);
    json_plan_literal(&writer->json,
                      ",\"prompt_length\":%" PRIu64 ",\"generated_length\":%" PRIu64
                      ",\"finish_reason\":\"%s\"}%s",
                      prompt->usage.prompt_tokens, prompt->usage.output_tokens,
                      writer->taken.finish_reason == TROUPE_FINISH_LENGTH ? "length" : "stop",
                      writer->is_last ? "]" : "");
    return true;
}
