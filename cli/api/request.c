/* The rules that join a request's fields, once each has been read. */
#include "cli/api/request.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/api/field_table.h"
#include "cli/api/request_copy.h"

/* A truncate_prompt_tokens of -1 keeps as much of the prompt as leaves room for the output. */
static bool truncation_fit(struct api_request *parsed, const troupe_info *info,
                           struct failure *failure)
{
    troupe_request *request = &parsed->request;
    if (request->truncate_prompt_tokens || !json_member(parsed->body, "truncate_prompt_tokens"))
        return true;
    if (!info && !request->max_context)
        return fail_field(
            failure, "truncate_prompt_tokens",
            "a truncate_prompt_tokens of -1 needs max_context, as no model is loaded");
    uint32_t context = MIN(info ? info->max_context : UINT32_MAX,
                           request->max_context ? request->max_context : UINT32_MAX);
    uint32_t output = MAX(request->max_tokens, 1);
    if (output >= context)
        return fail_field(failure, "max_tokens",
                          "max_tokens leaves no room for a truncated prompt in the context of %u "
                          "tokens. Lower it",
                          context);
    request->truncate_prompt_tokens = context - output;
    return true;
}

static bool join_fields(struct api_request *parsed, struct failure *failure)
{
    troupe_request *request = &parsed->request;
    struct reply_options *options = &parsed->options;
    if (json_member(parsed->body, "top_p"))
        request->top_p = request_top_p(request->top_p);
    if (request->continue_final_message &&
        json_is_true(json_object_get(parsed->body, "add_generation_prompt")))
        return fail_field(failure, "continue_final_message",
                          "continue_final_message and add_generation_prompt cannot both be true");
    options->max_prompt_tokens = request->truncate_prompt_tokens;
    request->prompt_logprobs = reply_options_scores(options) >= 0;
    request->top_logprobs = (uint32_t)fmax(fmax(options->logprobs, options->prompt_logprobs), 0);
    options->choices = request->choices ? request->choices : 1;
    if (request->max_tokens && request->min_tokens > request->max_tokens - options->has_no_output)
        return fail_field(failure, "min_tokens", "min_tokens must not be above max_tokens");
    return true;
}

float request_top_p(float given)
{
    return fmaxf(given, FLT_MIN);
}

troupe_request request_with_sampling(troupe_request request, const troupe_info *info)
{
    if (info) {
        request.temperature = info->temperature;
        request.top_k = info->top_k;
        request.top_p = info->top_p;
        request.min_p = info->min_p;
        request.repetition_penalty = info->repetition_penalty;
    }
    return request;
}

bool api_request_parse(struct api_request *parsed, json_t *body, const troupe_info *info,
                       struct failure *failure)
{
    *parsed = (struct api_request){
        .request = request_with_sampling((troupe_request){.size = sizeof(troupe_request)}, info),
        .options = {.logprobs = -1, .prompt_logprobs = -1, .prompt_count = 1},
        .body = body,
    };
    if (!request_read_fields(parsed, failure) || !truncation_fit(parsed, info, failure) ||
        !join_fields(parsed, failure)) {
        api_request_free(parsed);
        return false;
    }
    request_detach(parsed);
    api_request_select(parsed, 0);
    return true;
}

void api_request_select(struct api_request *parsed, uint32_t index)
{
    if (!parsed->prompts)
        return;
    const struct request_prompt *prompt = &parsed->prompts[index];
    troupe_request *request = &parsed->request;
    request->prompt = prompt->text;
    request->prompt_size = prompt->text ? prompt->count : 0;
    request->prompt_tokens = prompt->tokens;
    request->prompt_token_count = prompt->tokens ? prompt->count : 0;
}

void api_request_drop_output(struct api_request *parsed)
{
    parsed->options.has_no_output = true;
    parsed->request.max_tokens = 1;
}

void api_request_free(struct api_request *parsed)
{
    for (uint32_t i = 0; parsed->prompts && i < parsed->options.prompt_count; i++) {
        free(parsed->prompts[i].text);
        free(parsed->prompts[i].tokens);
    }
    if (parsed->state)
        parsed->state->destroy(parsed->state);
    origins_free(&parsed->origins);
    free(parsed->prompts);
    free(parsed->strings);
    free(parsed->messages_json);
    free(parsed->tools_json);
    free(parsed->template_kwargs_json);
    free(parsed->json_schema);
    free(parsed->one_of);
    free(parsed->allowed_tools);
    free(parsed->logit_biases);
    *parsed = (struct api_request){0};
}

bool field_require(const json_t *body, const char *name, struct failure *failure)
{
    return json_member(body, name) ||
           fail_field(failure, name, "this route needs the field \"%s\"", name);
}
