/* Makes the engine's own copy of a request. */
#include "actors/messages/request.h"

#include <math.h>
#include <sodium.h>
#include <string.h>

#include "actors/detokenizer/event.h"
#include "runtime/float_mode.h"

/* Below this, dividing logits by the temperature could overflow, and the draw is greedy anyway. */
#define MIN_TEMPERATURE 1e-5F

const struct error request_cancelled = {TROUPE_CANCELLED, .message = "the request was cancelled"};
const struct error request_timed_out = {
    TROUPE_TIMEOUT, "timeout_ms",
    "the request ran out of time. Raise its timeout, or lighten the engine's load."};

static size_t text_size(const char *text)
{
    return text ? strlen(text) : 0;
}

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

static void input_copy(struct request *request, const troupe_request *input)
{
    troupe_request *params = &request->params;
    struct arena *arena = &request->arena;
    params->user_data = input->user_data;
    if (input->prompt) {
        params->prompt_size = input->prompt_size ? input->prompt_size : strlen(input->prompt);
        params->prompt = arena_copy(arena, input->prompt, params->prompt_size);
    }
    if (input->prompt_tokens) {
        size_t count = request_kept_count(params, input->prompt_token_count);
        params->prompt_token_count = count;
        buffer_append(&request->prompt, input->prompt_tokens + input->prompt_token_count - count,
                      count * sizeof *input->prompt_tokens);
        params->prompt_tokens = request_prompt(request);
    }
    if (input->messages) {
        troupe_message *messages = arena_new(arena, input->message_count, sizeof *messages);
        for (size_t i = 0; messages && i < input->message_count; i++) {
            messages[i].role = text_copy(arena, input->messages[i].role);
            messages[i].content = text_copy(arena, input->messages[i].content);
        }
        params->messages = messages;
        params->message_count = input->message_count;
    }
    params->messages_json = text_copy(arena, input->messages_json);
}

static size_t input_measure(const troupe_request *params)
{
    size_t bytes = params->prompt_size + params->prompt_token_count +
                   text_size(params->messages_json) + text_size(params->tools_json) +
                   text_size(params->template_kwargs_json);
    for (size_t i = 0; i < params->message_count; i++)
        bytes += sizeof *params->messages + text_size(params->messages[i].role) +
                 text_size(params->messages[i].content);
    return bytes;
}

/* Each text is hashed after its size, and NULL differs from "". */
static void grammar_text_hash(troupe_list *list, crypto_generichash_state *state, const char *text)
{
    size_t size = text ? strlen(text) + 1 : 0;
    crypto_generichash_update(state, (const unsigned char *)&size, sizeof size);
    crypto_generichash_update(state, (const unsigned char *)(text ? text : ""), size);
    list->grammar_bytes += size;
}

static void grammar_fields_hash(troupe_list *list)
{
    const troupe_request *params = &list->params;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof list->grammar_digest.bytes);
    crypto_generichash_update(&state, &(unsigned char){(unsigned char)params->tool_choice}, 1);
    grammar_text_hash(list, &state, params->json_schema);
    grammar_text_hash(list, &state, params->tools_json);
    grammar_text_hash(list, &state, params->tool_name);
    grammar_text_hash(list, &state, params->regex);
    for (size_t i = 0; i < params->allowed_tool_count; i++)
        grammar_text_hash(list, &state, params->allowed_tools[i]);
    grammar_text_hash(list, &state, NULL); /* parts the two lists */
    for (size_t i = 0; i < params->one_of_count; i++)
        grammar_text_hash(list, &state, params->one_of[i]);
    crypto_generichash_final(&state, list->grammar_digest.bytes, sizeof list->grammar_digest.bytes);
}

static void shared_fields_copy(troupe_request *params, struct arena *arena)
{
    params->user_data = NULL;
    params->prompt = params->messages_json = NULL;
    params->prompt_tokens = NULL;
    params->messages = NULL;
    params->prompt_size = params->prompt_token_count = params->message_count = 0;

    params->tools_json = text_copy(arena, params->tools_json);
    params->template_kwargs_json = text_copy(arena, params->template_kwargs_json);
    params->stop = texts_copy(arena, params->stop, params->stop_count);
    params->one_of = texts_copy(arena, params->one_of, params->one_of_count);
    params->json_schema = text_copy(arena, params->json_schema);
    params->regex = text_copy(arena, params->regex);
    params->tool_name = text_copy(arena, params->tool_name);
    params->allowed_tools = texts_copy(arena, params->allowed_tools, params->allowed_tool_count);
    params->reasoning_effort = text_copy(arena, params->reasoning_effort);
    params->stop_tokens = arena_copy(arena, params->stop_tokens,
                                     params->stop_token_count * sizeof *params->stop_tokens);
    params->logit_biases = arena_copy(arena, params->logit_biases,
                                      params->logit_bias_count * sizeof *params->logit_biases);
    params->cache_salt = text_copy(arena, params->cache_salt ? params->cache_salt : "");
    params->tenant = text_copy(arena, params->tenant ? params->tenant : "");
}

static void defaults_resolve(troupe_request *params)
{
    fenv_t mode = float_mode_enter();
    params->choices = params->choices ? params->choices : 1;
    params->max_tokens = params->max_tokens ? params->max_tokens : UINT32_MAX;
    params->top_p = params->top_p > 0 ? params->top_p : 1;
    params->repetition_penalty = params->repetition_penalty > 0 ? params->repetition_penalty : 1;
    params->temperature = params->temperature < MIN_TEMPERATURE ? 0 : params->temperature;
    float_mode_leave(&mode);
}

static bool list_ends_at(const troupe_list *list, int32_t token)
{
    for (uint32_t i = 0; i < list->end_token_count; i++) {
        if (list->end_tokens[i] == token)
            return true;
    }
    return false;
}

static void end_tokens_add(troupe_list *list, const int32_t *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!list_ends_at(list, tokens[i]))
            list->end_tokens[list->end_token_count++] = tokens[i];
    }
}

static void endings_resolve(troupe_list *list, const struct vocabulary *vocabulary)
{
    const troupe_request *params = &list->params;
    size_t capacity = params->stop_token_count + vocabulary->end_token_count;
    list->end_tokens = arena_new(&list->arena, capacity, sizeof *list->end_tokens);
    list->early_biases =
        arena_new(&list->arena, capacity + params->logit_bias_count, sizeof *list->early_biases);
    if (list->arena.failed)
        return;

    end_tokens_add(list, params->stop_tokens, params->stop_token_count);
    if (!params->ignore_eos)
        end_tokens_add(list, vocabulary->end_tokens, vocabulary->end_token_count);

    troupe_logit_bias *early = list->early_biases;
    for (uint32_t i = 0; i < list->end_token_count; i++)
        *early++ = (troupe_logit_bias){list->end_tokens[i], -INFINITY};
    for (size_t i = 0; i < params->logit_bias_count; i++) {
        if (!list_ends_at(list, params->logit_biases[i].token))
            *early++ = params->logit_biases[i];
    }
    list->early_bias_count = (uint32_t)(early - list->early_biases);
}

troupe_list *list_new(const troupe_request *params, const struct vocabulary *vocabulary,
                      const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    troupe_list *list = arena_new(&arena, 1, sizeof *list);
    if (!list)
        return NULL;
    list->allocator = *allocator;
    list->arena = arena;
    list->arena.allocator = &list->allocator;
    list->references = 1;
    list->params = *params;
    shared_fields_copy(&list->params, &list->arena);
    defaults_resolve(&list->params);
    endings_resolve(list, vocabulary);
    if (list->arena.failed ||
        !stop_table_init(&list->stops, list->params.stop, params->stop_count, &list->arena)) {
        list_release(list);
        return NULL;
    }
    list->stops.is_kept = params->keep_stop_string;
    grammar_fields_hash(list);
    return list;
}

void list_release(troupe_list *list)
{
    if (list && --list->references == 0)
        arena_free(&list->arena);
}

struct request *request_new_in_list(troupe_list *list, const troupe_request *params,
                                    const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    struct request *request = arena_new(&arena, 1, sizeof *request);
    if (!request)
        return NULL;
    list->references++;
    request->list = list;
    request->arena = arena;
    request->params = list->params;
    request->prompt.allocator = allocator;
    request->finished = event_new_finished(allocator);
    input_copy(request, params);
    if (!request->finished || request->arena.failed || request->prompt.failed) {
        request_free(request);
        return NULL;
    }
    request->input_bytes = input_measure(&request->params);
    return request;
}

struct request *request_new(const troupe_request *params, const struct vocabulary *vocabulary,
                            const troupe_allocator *allocator)
{
    troupe_list *list = list_new(params, vocabulary, allocator);
    struct request *request = list ? request_new_in_list(list, params, allocator) : NULL;
    list_release(list);
    return request;
}

void request_free(struct request *request)
{
    troupe_event_release(request->finished);
    list_release(request->list);
    buffer_free(&request->prompt);
    arena_free(&request->arena);
}

bool request_ends_at(const struct request *request, int32_t token)
{
    return list_ends_at(request->list, token);
}
