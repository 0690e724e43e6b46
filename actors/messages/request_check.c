/* Checks a request's fields on the caller's thread, so that no actor meets a bad one. */
#include "actors/messages/request.h"

#include <string.h>

#include "runtime/float_mode.h"
#include "runtime/integer.h"
#include "runtime/utf8.h"

enum {
    ONE_OF_MOST = 4096,
};

static bool list_check(const char *field, const void *items, size_t count, size_t most,
                       struct error *error)
{
    if (count > 0 && !items)
        return error_invalid(error, field, "%s is NULL, but its count is %zu", field, count);
    if (count > most)
        return error_invalid(error, field, "%s has %zu entries; the limit is %zu", field, count,
                             most);
    return true;
}

static bool token_check(const char *field, int32_t token, const struct vocabulary *vocabulary,
                        struct error *error)
{
    if (token < 0 || (uint32_t)token >= vocabulary->size)
        return error_invalid(error, field, "%s holds token %d; this model's ids run from 0 to %u",
                             field, token, vocabulary->size - 1);
    return true;
}

static bool tokens_check(const char *field, const int32_t *tokens, size_t count, size_t most,
                         const struct vocabulary *vocabulary, struct error *error)
{
    if (!list_check(field, tokens, count, most, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!token_check(field, tokens[i], vocabulary, error))
            return false;
    }
    return true;
}

bool request_check_input(const troupe_request *asked, const struct vocabulary *vocabulary,
                         struct error *error)
{
    bool is_chat = asked->messages || asked->messages_json;
    if (!!asked->prompt + !!asked->prompt_tokens + !!asked->messages + !!asked->messages_json != 1)
        return error_invalid(
            error, "prompt",
            "set exactly one of prompt, prompt_tokens, messages and messages_json");
    if (!is_chat && (asked->tools_json || asked->template_kwargs_json))
        return error_invalid(error, asked->tools_json ? "tools_json" : "template_kwargs_json",
                             "tools and template variables need messages, not a prompt");
    if (!asked->prompt_tokens && !vocabulary->codec)
        return error_invalid(error, is_chat ? "messages" : "prompt",
                             "this model has no tokenizer.json, so its prompts must be token ids");
    if (asked->prompt && asked->prompt_size > INT32_MAX)
        return error_invalid(
            error, "prompt_size",
            "prompt_size is %zu; give the size in bytes, under 2 GiB, or 0 for a C string",
            asked->prompt_size);
    for (size_t i = 0; asked->messages && i < asked->message_count; i++) {
        if (!asked->messages[i].role || !asked->messages[i].content)
            return error_invalid(error, "messages", "message %zu has a NULL role or content", i);
    }
    return tokens_check("prompt_tokens", asked->prompt_tokens, asked->prompt_token_count, INT32_MAX,
                        vocabulary, error);
}

static bool endings_check(const troupe_request *asked, const struct vocabulary *vocabulary,
                          struct error *error)
{
    if (asked->max_tokens && asked->min_tokens > asked->max_tokens)
        return error_invalid(error, "min_tokens", "min_tokens (%u) is more than max_tokens (%u)",
                             asked->min_tokens, asked->max_tokens);
    if (!list_check("stop", asked->stop, asked->stop_count, TROUPE_MAX_STOPS, error))
        return false;
    if (asked->stop_count > 0 && !vocabulary->codec)
        return error_invalid(error, "stop", "stop strings need a model with a tokenizer.json");
    for (size_t i = 0; i < asked->stop_count; i++) {
        size_t size = asked->stop[i] ? strlen(asked->stop[i]) : 0;
        if (size == 0 || utf8_valid_prefix(asked->stop[i], size) != size)
            return error_invalid(error, "stop", "stop string %zu is empty or not valid UTF-8", i);
        if (size > TROUPE_MAX_STOP_BYTES)
            return error_invalid(error, "stop", "stop string %zu has %zu bytes; the limit is %d", i,
                                 size, TROUPE_MAX_STOP_BYTES);
    }
    return tokens_check("stop_tokens", asked->stop_tokens, asked->stop_token_count,
                        TROUPE_MAX_STOPS, vocabulary, error);
}

static bool biases_check(const troupe_request *asked, const struct vocabulary *vocabulary,
                         struct error *error)
{
    const char *field = "logit_biases";
    const troupe_logit_bias *biases = asked->logit_biases;
    if (!list_check(field, biases, asked->logit_bias_count, TROUPE_MAX_LOGIT_BIASES, error))
        return false;
    for (size_t i = 0; i < asked->logit_bias_count; i++) {
        if (!token_check(field, biases[i].token, vocabulary, error))
            return false;
        if (!(biases[i].bias >= -REQUEST_MOST_BIAS && biases[i].bias <= REQUEST_MOST_BIAS))
            return error_invalid(error, field, "the bias of token %d must be from %d to %d",
                                 biases[i].token, -REQUEST_MOST_BIAS, REQUEST_MOST_BIAS);
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (biases[earlier].token == biases[i].token)
                return error_invalid(error, field, "token %d has two biases", biases[i].token);
        }
    }
    return true;
}

static bool form_check(const troupe_request *asked, const struct vocabulary *vocabulary,
                       struct error *error)
{
    if (!list_check("one_of", asked->one_of, asked->one_of_count, ONE_OF_MOST, error))
        return false;
    if (asked->one_of && (asked->one_of_count == 0 || asked->json_schema))
        return error_invalid(error, "one_of", "give either a schema, or at least one choice");
    for (size_t i = 0; asked->one_of && i < asked->one_of_count; i++) {
        size_t size = asked->one_of[i] ? strlen(asked->one_of[i]) : 0;
        if (size == 0 || utf8_valid_prefix(asked->one_of[i], size) != size)
            return error_invalid(error, "one_of", "choice %zu is empty or not valid UTF-8", i);
    }
    if ((unsigned)asked->tool_choice > TROUPE_TOOLS_REQUIRED)
        return error_invalid(error, "tool_choice", "tool_choice is not one of troupe_tool_choice");
    bool has_form = asked->json_schema || asked->one_of || asked->tool_name ||
                    asked->tool_choice == TROUPE_TOOLS_REQUIRED;
    if (has_form && !vocabulary->codec)
        return error_invalid(error, asked->one_of ? "one_of" : "json_schema",
                             "structured output needs a model with a tokenizer.json");
    return true;
}

static bool numbers_check(const troupe_request *asked, struct error *error)
{
    const struct {
        const char *field;
        double value;
        int least;
        int most;
    } ranges[] = {
        {"temperature", asked->temperature, 0, REQUEST_MOST_TEMPERATURE},
        {"top_p", asked->top_p, 0, 1},
        {"min_p", asked->min_p, 0, 1},
        {"presence_penalty", asked->presence_penalty, -REQUEST_MOST_PENALTY, REQUEST_MOST_PENALTY},
        {"frequency_penalty", asked->frequency_penalty, -REQUEST_MOST_PENALTY,
         REQUEST_MOST_PENALTY},
        {"choices", asked->choices, 0, TROUPE_MAX_CHOICES},
        {"top_logprobs", asked->top_logprobs, 0, TROUPE_MAX_TOP_LOGPROBS},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        /* Written so that NaN fails. */
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return error_invalid(error, ranges[i].field, "%s must be from %d to %d",
                                 ranges[i].field, ranges[i].least, ranges[i].most);
    }
    if (asked->seed && !asked->has_seed)
        return error_invalid(error, "seed",
                             "seed is set, but has_seed is not; set both or neither");
    float penalty = asked->repetition_penalty;
    if (penalty != 0 &&
        !(penalty >= REQUEST_LEAST_REPETITION && penalty <= REQUEST_MOST_REPETITION))
        return error_invalid(error, "repetition_penalty",
                             "repetition_penalty must be from %g to %d", REQUEST_LEAST_REPETITION,
                             REQUEST_MOST_REPETITION);
    return true;
}

bool request_check_shared(const troupe_request *asked, const struct vocabulary *vocabulary,
                          struct error *error)
{
    fenv_t mode = float_mode_enter();
    bool is_valid = endings_check(asked, vocabulary, error) &&
                    biases_check(asked, vocabulary, error) &&
                    form_check(asked, vocabulary, error) && numbers_check(asked, error);
    float_mode_leave(&mode);
    return is_valid;
}

bool request_check(const troupe_request *asked, const struct vocabulary *vocabulary,
                   struct error *error)
{
    return request_check_input(asked, vocabulary, error) &&
           request_check_shared(asked, vocabulary, error);
}
