/* The tokenizer actor. text/ does the work. */
#include "actors/tokenizer.h"

#include "runtime/stage.h"
#include "text/codec.h"

static bool prompt_check(const struct setting *setting, const struct request *request,
                         struct error *error)
{
    const troupe_request *asked = &request->asked;
    const char *field = asked->messages || asked->messages_json ? "messages" : "prompt";
    size_t count = request_prompt_count(request);
    uint32_t max_context = setting->limits.step.max_context;
    if (count == 0)
        return error_invalid(error, field,
                             "the prompt is empty; the model needs a token to start from");
    if (count >= max_context) {
        error_format(error, TROUPE_TOO_LONG, field,
                     "the prompt has %zu tokens, but the context holds %u, answer included. %s",
                     count, max_context, setting->limits.context_remedy);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        int32_t token = request_prompt(request)[i];
        if ((uint32_t)token >= setting->vocabulary.size)
            return error_invalid(error, field,
                                 "the tokenizer gives token %d for this text, but the model has "
                                 "only %u. Check that the two belong together.",
                                 token, setting->vocabulary.size);
    }
    return true;
}

static bool prompt_make(const struct setting *setting, struct request *request)
{
    if (!request->asked.prompt_tokens && !codec_encode(setting->vocabulary.codec, &request->asked,
                                                       &request->prompt, NULL, &request->error))
        return false;
    return prompt_check(setting, request, &request->error);
}

uint64_t tokenizer_actor_step(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct tokenizer_actor *tokenizer = state;
    struct message message;
    if (!edge_receive(tokenizer->from_host, &message))
        return ACTOR_IDLE;
    message.kind = MESSAGE_ADMIT;
    if (!prompt_make(tokenizer->setting, message.request))
        message.error = &message.request->error;
    edge_send(tokenizer->to_scheduler, message);
    return ACTOR_AGAIN;
}
