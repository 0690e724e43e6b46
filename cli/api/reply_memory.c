/* Estimates a request's memory from its sizes. */
#include "cli/api/reply_memory.h"

#include <sys/param.h>

enum {
    ENGINE_PROMPT_BYTES = 6 << 10, /* the request, and its FINISHED event with room for an error */
    ENGINE_CHOICE_BYTES = 1 << 10,
    ENGINE_UNREAD_TOKENS = 4, /* tokens that a choice accumulates while an event is unread */
    TEXT_BYTES_PER_TOKEN = 4,
    SHORT_ANSWER_TOKENS = 64,
};

/* A token with its logprob and its alternatives. */
static size_t scored_token_bytes(int alternatives)
{
    return alternatives < 0 ? 0 : (1 + (size_t)alternatives) * sizeof(troupe_logprob);
}

/* The engine reports as many alternatives for the prompt as for the output. */
static size_t engine_token_bytes(const struct reply_options *options)
{
    return scored_token_bytes(MAX(MAX(options->logprobs, options->prompt_logprobs), 0));
}

size_t engine_bytes_at_submit(const struct api_request *parsed)
{
    const troupe_request *request = &parsed->request;
    size_t choice_bytes =
        ENGINE_CHOICE_BYTES + ENGINE_UNREAD_TOKENS * engine_token_bytes(&parsed->options);
    return ENGINE_PROMPT_BYTES + parsed->options.choices * choice_bytes + request->prompt_size +
           engine_bytes_of_tokens(request->prompt_token_count);
}

size_t engine_bytes_of_tokens(size_t count)
{
    return count * sizeof(int32_t);
}

size_t engine_bytes_of_scores(const struct reply_options *options, size_t prompt_tokens)
{
    /* Twice, since they are copied into their event. */
    return reply_options_scores(options) < 0 ? 0 : 2 * prompt_tokens * engine_token_bytes(options);
}

size_t reply_bytes(const struct api_reply *reply)
{
    size_t bytes = sizeof *reply + reply->options.prompt_count * sizeof *reply->prompts +
                   reply->own_bytes + reply->engine_bytes +
                   (reply->state ? reply->state->bytes : 0);
    if (reply->running > 0 || reply->list)
        bytes += reply->request_size.shared_bytes;
    /* The engine parses the JSON fields again, and makes a template's values of them. */
    if (reply->running > 0 && reply->started == 0)
        bytes += 2 * reply->request_size.tree_bytes;
    return bytes;
}

static uint64_t answer_tokens_expected(const troupe_request *request, uint64_t room)
{
    uint64_t max = MIN(request->max_tokens ? request->max_tokens : UINT32_MAX, room);
    bool may_stop = !request->ignore_eos || request->stop_count || request->stop_token_count;
    return may_stop ? MIN(max, MAX(request->min_tokens, SHORT_ANSWER_TOKENS)) : max;
}

uint64_t reply_bytes_expected(const struct api *api, const struct api_request *parsed,
                              uint64_t prompt_tokens, uint32_t max_context)
{
    const struct reply_options *options = &parsed->options;
    if (options->is_streamed && !api->keeps_output)
        return 0;
    uint64_t context =
        MIN(max_context, parsed->request.max_context ? parsed->request.max_context : UINT32_MAX);
    uint64_t room = context - MIN(context, prompt_tokens / options->prompt_count);
    size_t id_bytes = options->has_token_ids ? sizeof(int32_t) : 0;
    size_t token_bytes =
        TEXT_BYTES_PER_TOKEN + MAX(scored_token_bytes(options->logprobs), id_bytes);
    uint64_t choice_bytes =
        sizeof(struct reply_choice) + answer_tokens_expected(&parsed->request, room) * token_bytes;
    return (uint64_t)options->prompt_count * options->choices * choice_bytes +
           prompt_tokens * (id_bytes + scored_token_bytes(reply_options_scores(options)));
}
