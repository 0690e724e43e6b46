/* Encodes a request's input, and checks it against the context and the vocabulary. */
#include "actors/tokenizer/prompt.h"

#include "runtime/integer.h"

/* LiteLLM and LangChain know a context overflow by the words "prompt is too long". */
#define TOO_LONG "the prompt is too long: it has "

enum {
    /* A prompt that is too long by less than this is still counted, so the error can give its size.
     */
    COUNTED_EXCESS_TOKENS = 1 << 16,
};

static const char *input_field(const struct request *request)
{
    return request_is_chat(request) ? "messages" : "prompt";
}

static bool length_refuse(const struct actor_config *config, struct request *request,
                          const char *over, size_t count)
{
    error_format(&request->error, TROUPE_TOO_LONG, input_field(request),
                 TOO_LONG "%s%zu tokens, but the context holds %u, answer included. %s", over,
                 count, config->limits.device.max_context, config->limits.context_remedy);
    return false;
}

static bool prompt_check(const struct actor_config *config, struct request *request)
{
    size_t count = request_prompt_count(request);
    if (count == 0)
        return error_invalid(&request->error, input_field(request),
                             "the prompt is empty; the model needs a token to start from");
    if (count >= config->limits.device.max_context)
        return length_refuse(config, request, "", count);
    for (size_t i = 0; i < count; i++) {
        int32_t token = request_prompt(request)[i];
        if ((uint32_t)token >= config->vocabulary.size)
            return error_invalid(&request->error, input_field(request),
                                 "the tokenizer gives token %d for this text, but the model has "
                                 "only %u. Check that the two belong together.",
                                 token, config->vocabulary.size);
    }
    return true;
}

static bool prompt_make(const struct actor_config *config, struct request *request,
                        struct render_limit *limit)
{
    /* Other long prompts wait for this one, so stop early if it is far too long. */
    size_t max_tokens = (size_t)config->limits.device.max_context + COUNTED_EXCESS_TOKENS;
    if (request->params.prompt_tokens ||
        codec_encode_limited(config->vocabulary.codec, &request->params, max_tokens, limit,
                             &request->prompt, NULL, &request->error))
        return prompt_check(config, request);
    if (request->error.status == TROUPE_TOO_LONG)
        length_refuse(config, request, "over ", max_tokens);
    return false;
}

static bool context_narrow(struct request *request)
{
    troupe_request *params = &request->params;
    size_t count = request_prompt_count(request);
    if (params->max_context && count >= params->max_context) {
        error_format(&request->error, TROUPE_TOO_LONG, "max_context",
                     TOO_LONG "%zu tokens, but this request allows %u, answer included", count,
                     params->max_context);
        return false;
    }
    if (params->max_context)
        params->max_tokens = MIN(params->max_tokens, params->max_context - (uint32_t)count);
    return true;
}

/* Structured output must be free to end exactly where its grammar ends. */
static bool style_make(const struct actor_config *config, struct request *request)
{
    const troupe_request *params = &request->params;
    const struct codec *codec = config->vocabulary.codec;
    struct error *error = &request->error;
    if (codec &&
        !reply_style_make(&request->style, codec, params, &request->prompt, &request->arena, error))
        return false;
    request->style.may_lack_end =
        params->min_tokens || params->ignore_eos || request->list->end_token_count == 0;
    if (!request_has_form(params) && !request_forces_call(params))
        return true;
    if (params->min_tokens || params->ignore_eos)
        return error_invalid(error, params->min_tokens ? "min_tokens" : "ignore_eos",
                             "structured output ends where its form does, so it cannot go with "
                             "min_tokens or ignore_eos");
    return request->list->end_token_count > 0 ||
           error_invalid(error, "stop_tokens",
                         "this model has no end token, so structured output needs a stop token");
}

bool prompt_prepare(const struct actor_config *config, struct request *request,
                    struct render_limit *limit)
{
    return prompt_make(config, request, limit) && context_narrow(request) &&
           style_make(config, request);
}
