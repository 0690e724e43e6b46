/* Makes the engine's own copy of a request. */
#include "actors/messages/request.h"

#include <math.h>
#include <sodium.h>
#include <string.h>

#include "actors/detokenizer/event.h"
#include "runtime/float_mode.h"

/* Below this, dividing logits by the temperature could overflow, and the draw is greedy anyway. */
#define TEMPERATURE_LEAST 1e-5F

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
    troupe_request *asked = &request->asked;
    struct arena *arena = &request->arena;
    asked->user_data = input->user_data;
    if (input->prompt) {
        asked->prompt_size = input->prompt_size ? input->prompt_size : strlen(input->prompt);
        asked->prompt = arena_copy(arena, input->prompt, asked->prompt_size);
    }
    if (input->prompt_tokens) {
        asked->prompt_token_count = input->prompt_token_count;
        buffer_append(&request->prompt, input->prompt_tokens,
                      input->prompt_token_count * sizeof *input->prompt_tokens);
        asked->prompt_tokens = request_prompt(request);
    }
    if (input->messages) {
        troupe_message *messages = arena_new(arena, input->message_count, sizeof *messages);
        for (size_t i = 0; messages && i < input->message_count; i++) {
            messages[i].role = text_copy(arena, input->messages[i].role);
            messages[i].content = text_copy(arena, input->messages[i].content);
        }
        asked->messages = messages;
        asked->message_count = input->message_count;
    }
    asked->messages_json = text_copy(arena, input->messages_json);
}

static size_t input_measure(const troupe_request *asked)
{
    size_t bytes = asked->prompt_size + asked->prompt_token_count +
                   text_size(asked->messages_json) + text_size(asked->tools_json) +
                   text_size(asked->template_kwargs_json);
    for (size_t i = 0; i < asked->message_count; i++)
        bytes += sizeof *asked->messages + text_size(asked->messages[i].role) +
                 text_size(asked->messages[i].content);
    return bytes;
}

/* Each text is hashed after its size, and NULL differs from "". */
static void form_text_hash(troupe_list *list, crypto_generichash_state *state, const char *text)
{
    size_t size = text ? strlen(text) + 1 : 0;
    crypto_generichash_update(state, (const unsigned char *)&size, sizeof size);
    crypto_generichash_update(state, (const unsigned char *)(text ? text : ""), size);
    list->form_bytes += size;
}

static void form_hash(troupe_list *list)
{
    const troupe_request *asked = &list->asked;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof list->form_digest.bytes);
    crypto_generichash_update(&state, &(unsigned char){(unsigned char)asked->tool_choice}, 1);
    form_text_hash(list, &state, asked->json_schema);
    form_text_hash(list, &state, asked->tools_json);
    form_text_hash(list, &state, asked->tool_name);
    for (size_t i = 0; i < asked->one_of_count; i++)
        form_text_hash(list, &state, asked->one_of[i]);
    crypto_generichash_final(&state, list->form_digest.bytes, sizeof list->form_digest.bytes);
}

static void shared_fields_copy(troupe_request *asked, struct arena *arena)
{
    asked->user_data = NULL;
    asked->prompt = asked->messages_json = NULL;
    asked->prompt_tokens = NULL;
    asked->messages = NULL;
    asked->prompt_size = asked->prompt_token_count = asked->message_count = 0;

    asked->tools_json = text_copy(arena, asked->tools_json);
    asked->template_kwargs_json = text_copy(arena, asked->template_kwargs_json);
    asked->stop = texts_copy(arena, asked->stop, asked->stop_count);
    asked->one_of = texts_copy(arena, asked->one_of, asked->one_of_count);
    asked->json_schema = text_copy(arena, asked->json_schema);
    asked->tool_name = text_copy(arena, asked->tool_name);
    asked->stop_tokens =
        arena_copy(arena, asked->stop_tokens, asked->stop_token_count * sizeof *asked->stop_tokens);
    asked->logit_biases = arena_copy(arena, asked->logit_biases,
                                     asked->logit_bias_count * sizeof *asked->logit_biases);
    asked->cache_salt = text_copy(arena, asked->cache_salt ? asked->cache_salt : "");
    asked->tenant = text_copy(arena, asked->tenant ? asked->tenant : "");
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
    const troupe_request *asked = &list->asked;
    size_t most = asked->stop_token_count + vocabulary->end_token_count;
    list->end_tokens = arena_new(&list->arena, most, sizeof *list->end_tokens);
    list->early_biases =
        arena_new(&list->arena, most + asked->logit_bias_count, sizeof *list->early_biases);
    if (list->arena.failed)
        return;

    end_tokens_add(list, asked->stop_tokens, asked->stop_token_count);
    if (!asked->ignore_eos)
        end_tokens_add(list, vocabulary->end_tokens, vocabulary->end_token_count);

    troupe_logit_bias *early = list->early_biases;
    for (uint32_t i = 0; i < list->end_token_count; i++)
        *early++ = (troupe_logit_bias){list->end_tokens[i], -INFINITY};
    for (size_t i = 0; i < asked->logit_bias_count; i++) {
        if (!list_ends_at(list, asked->logit_biases[i].token))
            *early++ = asked->logit_biases[i];
    }
    list->early_bias_count = (uint32_t)(early - list->early_biases);
}

troupe_list *list_new(const troupe_request *asked, const struct vocabulary *vocabulary,
                      const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    troupe_list *list = arena_new(&arena, 1, sizeof *list);
    if (!list)
        return NULL;
    list->allocator = *allocator;
    list->arena = arena;
    list->arena.allocator = &list->allocator;
    list->holders = 1;
    list->asked = *asked;
    shared_fields_copy(&list->asked, &list->arena);
    defaults_resolve(&list->asked);
    endings_resolve(list, vocabulary);
    if (list->arena.failed ||
        !stop_table_init(&list->stops, list->asked.stop, asked->stop_count, &list->arena)) {
        list_release(list);
        return NULL;
    }
    form_hash(list);
    return list;
}

void list_release(troupe_list *list)
{
    if (list && --list->holders == 0)
        arena_free(&list->arena);
}

struct request *request_new_item(troupe_list *list, const troupe_request *asked,
                                 const troupe_allocator *allocator)
{
    struct arena arena = {.allocator = allocator};
    struct request *request = arena_new(&arena, 1, sizeof *request);
    if (!request)
        return NULL;
    list->holders++;
    request->list = list;
    request->arena = arena;
    request->asked = list->asked;
    request->prompt.allocator = allocator;
    request->finished = event_new_finished(allocator);
    input_copy(request, asked);
    if (!request->finished || request->arena.failed || request->prompt.failed) {
        request_free(request);
        return NULL;
    }
    request->input_bytes = input_measure(&request->asked);
    return request;
}

struct request *request_new(const troupe_request *asked, const struct vocabulary *vocabulary,
                            const troupe_allocator *allocator)
{
    troupe_list *list = list_new(asked, vocabulary, allocator);
    struct request *request = list ? request_new_item(list, asked, allocator) : NULL;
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
