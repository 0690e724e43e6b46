/* Parses a body, applies the server's settings to it, and checks a list's prompts. A list goes to
 * the engine a few prompts at a time, so the engine would find a bad one after its stream began. */
#include "cli/server/generation_routes.h"

#include <sys/param.h>

#include "cli/server/exchange.h"
#include "cli/server/mii.h"

enum {
    ADDED_TOKENS = 16, /* more than a tokenizer adds to a prompt */
    TEXT_BYTES_PER_TOKEN = 4,
};

static uint32_t context_of(const struct intake *intake)
{
    uint32_t own = intake->parsed->request.max_context;
    return MIN(own ? own : UINT32_MAX, intake->server->session->info->max_context);
}

/* Its length decides whether it is accepted, or how large the reply is. */
static bool needs_counting(const struct intake *intake, const struct request_prompt *prompt)
{
    return prompt->text && troupe_engine_tokenizer(intake->server->session->engine) &&
           (prompt->count == 0 || prompt->count + ADDED_TOKENS >= context_of(intake) ||
            intake->parsed->request.prompt_logprobs);
}

static size_t tokens_estimate(const struct intake *intake, const struct request_prompt *prompt)
{
    return MIN(prompt->count / (prompt->text ? TEXT_BYTES_PER_TOKEN : 1), context_of(intake));
}

static bool tokens_check(struct intake *intake, const int32_t *tokens, size_t count)
{
    const troupe_info *info = intake->server->session->info;
    struct failure *failure = &intake->failure;
    intake->prompt_tokens += count;
    if (count == 0)
        return fail_field(failure, "prompt",
                          "the prompt is empty; the model needs a token to start from");
    if (count >= context_of(intake)) {
        bool is_ours = count >= info->max_context;
        failure_format(failure, TROUPE_TOO_LONG, is_ours ? "prompt" : "max_context",
                       "the prompt has %zu tokens, but %s %u, answer included", count,
                       is_ours ? "the context holds" : "this request allows",
                       is_ours ? info->max_context : context_of(intake));
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)tokens[i] >= info->vocabulary)
            return fail_field(failure, "prompt", "token %zu is %d, but the model has only %u", i,
                              tokens[i], info->vocabulary);
    }
    return true;
}

static bool prompt_check(struct intake *intake, const struct request_prompt *prompt)
{
    if (prompt->tokens)
        return tokens_check(intake, prompt->tokens, prompt->count);
    if (!needs_counting(intake, prompt)) {
        intake->prompt_tokens += tokens_estimate(intake, prompt);
        return true;
    }
    troupe_request request = {sizeof request, .prompt = prompt->text, .prompt_size = prompt->count};
    troupe_prompt *made;
    troupe_error *error;
    if (troupe_tokenize(troupe_engine_tokenizer(intake->server->session->engine), &request, &made,
                        &error) != TROUPE_OK)
        return fail_with(&intake->failure, error);
    bool is_good = tokens_check(intake, made->tokens, made->token_count);
    troupe_prompt_release(made);
    return is_good;
}

static bool list_check(struct intake *intake)
{
    for (uint32_t i = 0; i < intake->parsed->form.prompt_count; i++) {
        if (prompt_check(intake, &intake->parsed->prompts[i]))
            continue;
        failure_prepend(&intake->failure, "prompt[%u]", i);
        if (intake->route == &route_mii)
            mii_rename_field(&intake->failure);
        return false;
    }
    return true;
}

static void list_check_plan(struct intake *intake)
{
    size_t largest = 0;
    size_t total = 0;
    for (uint32_t i = 0; i < intake->parsed->form.prompt_count; i++) {
        const struct request_prompt *prompt = &intake->parsed->prompts[i];
        size_t bytes = needs_counting(intake, prompt) ? intake_tokenizing_bytes(prompt->count) : 0;
        largest = MAX(largest, bytes);
        total += bytes + prompt->count;
    }
    intake_continue(intake, list_check, largest, total);
}

static bool request_prepare(struct intake *intake)
{
    const struct server_settings *settings = intake->server->settings;
    struct openai_request *parsed = intake->parsed;
    troupe_request *request = &parsed->request;
    if (settings->max_output &&
        (!request->max_tokens || request->max_tokens > settings->max_output))
        request->max_tokens = settings->max_output;
    if (!settings->trust_priority)
        request->priority = MAX(request->priority, 0);
    if (parsed->form.prompt_count > 1)
        list_check_plan(intake);
    else if (parsed->prompts)
        intake->prompt_tokens = tokens_estimate(intake, parsed->prompts);
    return true;
}

static bool input_require(struct intake *intake, const json_t *body, const char *name)
{
    const json_t *given = json_object_get(body, name);
    return (given && !json_is_null(given)) ||
           fail_field(&intake->failure, name, "this route needs the field \"%s\"", name);
}

static bool chat_read(struct intake *intake, json_t *body)
{
    return input_require(intake, body, "messages") &&
           intake_parse(intake, body, intake->server->session->info) && request_prepare(intake);
}

static bool completion_read(struct intake *intake, json_t *body)
{
    return input_require(intake, body, "prompt") &&
           intake_parse(intake, body, intake->server->session->info) && request_prepare(intake);
}

static bool mii_read(struct intake *intake, json_t *body)
{
    intake->parsed = heap_zeroed(1, sizeof *intake->parsed);
    return input_require(intake, body, "prompts") &&
           mii_request_parse(intake->parsed, body, &intake->failure) && request_prepare(intake);
}

static void exchange_begin(struct intake *intake, struct connection *connection)
{
    struct exchange_request request = {intake->parsed, intake->prompt_tokens,
                                       .is_mii = intake->route == &route_mii};
    intake->parsed = NULL;
    exchange_start(intake->server, connection, request);
}

const struct intake_route route_chat = {chat_read, exchange_begin};
const struct intake_route route_completion = {completion_read, exchange_begin};
const struct intake_route route_mii = {mii_read, exchange_begin};
