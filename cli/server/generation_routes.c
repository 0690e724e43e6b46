/* Parses a body, applies the server's settings to it, and checks a list's prompts. A list goes to
 * the engine a few prompts at a time, so the engine would find a bad prompt only after the stream
 * had begun. */
#include "cli/server/generation_routes.h"

#include <sys/param.h>

#include "cli/api/chat/chat.h"
#include "cli/api/completions/completions.h"
#include "cli/api/messages/messages.h"
#include "cli/api/mii/mii.h"
#include "cli/api/responses/responses.h"
#include "cli/server/generation.h"

enum {
    ADDED_TOKENS = 16, /* more than a tokenizer adds to a prompt */
    TEXT_BYTES_PER_TOKEN = 4,
};

static uint32_t context_of(const struct post_request *post)
{
    uint32_t own = post->parsed->request.max_context;
    return MIN(own ? own : UINT32_MAX, post->server->session->info->max_context);
}

/* True if the prompt's exact length decides whether it is accepted, or how large the reply is. */
static bool needs_counting(const struct post_request *post, const struct request_prompt *prompt)
{
    return prompt->text && troupe_engine_tokenizer(post->server->session->engine) &&
           (prompt->count == 0 || prompt->count + ADDED_TOKENS >= context_of(post) ||
            post->parsed->request.prompt_logprobs);
}

static size_t tokens_estimate(const struct post_request *post, const struct request_prompt *prompt)
{
    uint32_t kept = post->parsed->request.truncate_prompt_tokens;
    size_t max = MIN(kept ? kept : UINT32_MAX, context_of(post));
    return MIN(prompt->count / (prompt->text ? TEXT_BYTES_PER_TOKEN : 1), max);
}

static bool tokens_check(struct post_request *post, const int32_t *tokens, size_t count)
{
    const troupe_info *info = post->server->session->info;
    struct failure *failure = &post->failure;
    size_t kept = post->parsed->request.truncate_prompt_tokens;
    size_t length = kept ? MIN(count, kept) : count;
    post->prompt_tokens += length;
    if (count == 0)
        return fail_field(failure, "prompt",
                          "the prompt is empty; the model needs a token to start from");
    if (length >= context_of(post)) {
        bool is_ours = length >= info->max_context;
        /* Clients know an overflow by the first words, which are the library's. */
        failure_format(failure, TROUPE_TOO_LONG, is_ours ? "prompt" : "max_context",
                       "the prompt is too long: it has %zu tokens, but %s %u, answer included",
                       length, is_ours ? "the context holds" : "this request allows",
                       is_ours ? info->max_context : context_of(post));
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)tokens[i] >= info->vocabulary)
            return fail_field(failure, "prompt", "token %zu is %d, but the model has only %u", i,
                              tokens[i], info->vocabulary);
    }
    return true;
}

static bool prompt_check(struct post_request *post, const struct request_prompt *prompt)
{
    if (prompt->tokens)
        return tokens_check(post, prompt->tokens, prompt->count);
    if (!needs_counting(post, prompt)) {
        post->prompt_tokens += tokens_estimate(post, prompt);
        return true;
    }
    troupe_request request = {sizeof request, .prompt = prompt->text, .prompt_size = prompt->count,
                              .no_special_tokens = post->parsed->request.no_special_tokens};
    troupe_prompt *made;
    troupe_error *error;
    if (troupe_tokenize(troupe_engine_tokenizer(post->server->session->engine), &request, &made,
                        &error) != TROUPE_OK)
        return fail_with(&post->failure, error);
    bool is_good = tokens_check(post, made->tokens, made->token_count);
    troupe_prompt_release(made);
    return is_good;
}

static bool list_check(struct post_request *post)
{
    for (uint32_t i = 0; i < post->parsed->options.prompt_count; i++) {
        if (prompt_check(post, &post->parsed->prompts[i]))
            continue;
        failure_prepend(&post->failure, "prompt[%u]", i);
        return fail_renamed(post->route->api, &post->parsed->origins, &post->failure);
    }
    return true;
}

static void list_check_plan(struct post_request *post)
{
    size_t largest = 0;
    size_t total = 0;
    for (uint32_t i = 0; i < post->parsed->options.prompt_count; i++) {
        const struct request_prompt *prompt = &post->parsed->prompts[i];
        size_t bytes = needs_counting(post, prompt) ? post_tokenizing_bytes(prompt->count) : 0;
        largest = MAX(largest, bytes);
        total += bytes + prompt->count;
    }
    post_continue(post, list_check, largest, total);
}

static void request_prepare(struct post_request *post)
{
    const struct server_settings *settings = post->server->settings;
    struct api_request *parsed = post->parsed;
    troupe_request *request = &parsed->request;
    if (settings->max_output &&
        (!request->max_tokens || request->max_tokens > settings->max_output))
        request->max_tokens = settings->max_output;
    if (!settings->trust_priority)
        request->priority = MAX(request->priority, 0);
    if (parsed->options.prompt_count > 1)
        list_check_plan(post);
    else if (parsed->prompts)
        post->prompt_tokens = tokens_estimate(post, parsed->prompts);
}

static bool generation_read(struct post_request *post, json_t *body)
{
    if (!post_parse_api(post, body))
        return false;
    request_prepare(post);
    return true;
}

static void generation_begin(struct post_request *post, struct connection *connection)
{
    struct generation_request request = {post->parsed, post->prompt_tokens, post->route->api};
    post->parsed = NULL;
    generation_start(post->server, connection, request);
}

const struct post_route route_chat = {generation_read, generation_begin, &chat_api};
const struct post_route route_completion = {generation_read, generation_begin, &completions_api};
const struct post_route route_messages = {generation_read, generation_begin, &messages_api};
const struct post_route route_mii = {generation_read, generation_begin, &mii_api};
const struct post_route route_responses = {generation_read, generation_begin, &responses_api};
