/* Makes the engine's own copy of a request. */
#include "actors/request.h"

#include <math.h>
#include <string.h>

#include "actors/event.h"
#include "runtime/float_mode.h"

/* Below this, dividing logits by the temperature could overflow, and the draw is greedy anyway. */
#define TEMPERATURE_LEAST 1e-5F

static const char *text_copy(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text, strlen(text)) : NULL;
}

static const char *const *texts_copy(struct arena *arena, const char *const *texts, size_t count)
{
    const char **copies = texts ? arena_new(arena, count, sizeof *copies) : NULL;
    for (size_t i = 0; copies && i < count; i++)
        copies[i] = text_copy(arena, texts[i]);
    return copies;
}

static void input_copy(struct request *request)
{
    troupe_request *asked = &request->asked;
    struct arena *arena = &request->arena;
    if (asked->prompt) {
        asked->prompt_size = asked->prompt_size ? asked->prompt_size : strlen(asked->prompt);
        asked->prompt = arena_copy(arena, asked->prompt, asked->prompt_size);
    }
    if (asked->prompt_tokens) {
        buffer_append(&request->prompt, asked->prompt_tokens,
                      asked->prompt_token_count * sizeof *asked->prompt_tokens);
        asked->prompt_tokens = request_prompt(request);
    }
    if (asked->messages) {
        troupe_message *messages = arena_new(arena, asked->message_count, sizeof *messages);
        for (size_t i = 0; messages && i < asked->message_count; i++) {
            messages[i].role = text_copy(arena, asked->messages[i].role);
            messages[i].content = text_copy(arena, asked->messages[i].content);
        }
        asked->messages = messages;
    }
    asked->messages_json = text_copy(arena, asked->messages_json);
    asked->tools_json = text_copy(arena, asked->tools_json);
    asked->template_kwargs_json = text_copy(arena, asked->template_kwargs_json);
}

static void lists_copy(struct request *request)
{
    troupe_request *asked = &request->asked;
    struct arena *arena = &request->arena;
    asked->stop = texts_copy(arena, asked->stop, asked->stop_count);
    asked->one_of = texts_copy(arena, asked->one_of, asked->one_of_count);
    asked->json_schema = text_copy(arena, asked->json_schema);
    asked->tool_name = text_copy(arena, asked->tool_name);
    asked->stop_tokens =
        arena_copy(arena, asked->stop_tokens, asked->stop_token_count * sizeof *asked->stop_tokens);
    asked->logit_biases = arena_copy(arena, asked->logit_biases,
                                     asked->logit_bias_count * sizeof *asked->logit_biases);
    asked->cache_salt = text_copy(arena, asked->cache_salt ? asked->cache_salt : "");
}

static void defaults_resolve(troupe_request *asked)
{
    fenv_t mode = float_mode_enter();
    asked->choices = asked->choices ? asked->choices : 1;
    asked->max_tokens = asked->max_tokens ? asked->max_tokens : UINT32_MAX;
    asked->top_p = asked->top_p > 0 ? asked->top_p : 1;
    asked->repetition_penalty = asked->repetition_penalty > 0 ? asked->repetition_penalty : 1;
    asked->temperature = asked->temperature < TEMPERATURE_LEAST ? 0 : asked->temperature;
    float_mode_leave(&mode);
}

static void end_tokens_add(struct request *request, const int32_t *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!request_ends_at(request, tokens[i]))
            request->end_tokens[request->end_token_count++] = tokens[i];
    }
}

static void endings_resolve(struct request *request, const struct vocabulary *vocabulary)
{
    const troupe_request *asked = &request->asked;
    size_t most = asked->stop_token_count + vocabulary->end_token_count;
    request->end_tokens = arena_new(&request->arena, most, sizeof *request->end_tokens);
    request->early_biases =
        arena_new(&request->arena, most + asked->logit_bias_count, sizeof *request->early_biases);
    if (request->arena.failed)
        return;

    end_tokens_add(request, asked->stop_tokens, asked->stop_token_count);
    if (!asked->ignore_eos)
        end_tokens_add(request, vocabulary->end_tokens, vocabulary->end_token_count);

    troupe_logit_bias *early = request->early_biases;
    for (uint32_t i = 0; i < request->end_token_count; i++)
        *early++ = (troupe_logit_bias){request->end_tokens[i], -INFINITY};
    for (size_t i = 0; i < asked->logit_bias_count; i++) {
        if (!request_ends_at(request, asked->logit_biases[i].token))
            *early++ = asked->logit_biases[i];
    }
    request->early_bias_count = (uint32_t)(early - request->early_biases);
}

struct request *request_new(const troupe_request *asked, const struct vocabulary *vocabulary,
                            const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    struct request *request = arena_new(&arena, 1, sizeof *request);
    if (!request)
        return NULL;
    request->arena = arena;
    request->asked = *asked;
    request->prompt.allocator = allocator;
    request->finished = event_new_finished(allocator);
    input_copy(request);
    lists_copy(request);
    defaults_resolve(&request->asked);
    endings_resolve(request, vocabulary);
    if (!request->finished || request->arena.failed || request->prompt.failed) {
        request_free(request);
        return NULL;
    }
    request->salt = prefix_from_salt(request->asked.cache_salt, strlen(request->asked.cache_salt));
    return request;
}

void request_free(struct request *request)
{
    troupe_event_release(request->finished);
    buffer_free(&request->prompt);
    arena_free(&request->arena);
}

bool request_ends_at(const struct request *request, int32_t token)
{
    for (uint32_t i = 0; i < request->end_token_count; i++) {
        if (request->end_tokens[i] == token)
            return true;
    }
    return false;
}
