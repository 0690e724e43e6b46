/* Checks a request's fields on the caller's thread, so that no actor sees an invalid one. */
#include "actors/messages/request.h"

#include <string.h>

#include "runtime/float_mode.h"
#include "runtime/integer.h"
#include "runtime/utf8.h"

enum {
    MAX_ONE_OF = 4096,
    MAX_ALLOWED_TOOLS = 4096,
    MAX_EFFORT_BYTES = 32,
};

static bool array_check(const char *field, const void *items, size_t count, size_t max,
                        struct error *error)
{
    if (count > 0 && !items)
        return error_invalid(error, field, "%s is NULL, but its count is %zu", field, count);
    if (count > max)
        return error_invalid(error, field, "%s has %zu entries; the limit is %zu", field, count,
                             max);
    return true;
}

static bool text_is_valid(const char *text)
{
    size_t size = text ? strlen(text) : 0;
    return size > 0 && utf8_valid_prefix(text, size) == size;
}

static bool token_check(const char *field, int32_t token, const struct vocabulary *vocabulary,
                        struct error *error)
{
    if (token < 0 || (uint32_t)token >= vocabulary->size)
        return error_invalid(error, field, "%s holds token %d; this model's ids run from 0 to %u",
                             field, token, vocabulary->size - 1);
    return true;
}

static bool tokens_check(const char *field, const int32_t *tokens, size_t count, size_t max,
                         const struct vocabulary *vocabulary, struct error *error)
{
    if (!array_check(field, tokens, count, max, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!token_check(field, tokens[i], vocabulary, error))
            return false;
    }
    return true;
}

bool request_check_input(const troupe_request *params, const struct vocabulary *vocabulary,
                         struct error *error)
{
    bool is_chat = params->messages || params->messages_json;
    if (!!params->prompt + !!params->prompt_tokens + !!params->messages + !!params->messages_json !=
        1)
        return error_invalid(
            error, "prompt",
            "set exactly one of prompt, prompt_tokens, messages and messages_json");
    if (!is_chat && request_chat_field(params))
        return error_invalid(
            error, request_chat_field(params),
            "tools, template variables and a reasoning effort need messages, not a prompt");
    const char *effort = params->reasoning_effort;
    if (effort && (!text_is_valid(effort) || strlen(effort) > MAX_EFFORT_BYTES))
        return error_invalid(error, "reasoning_effort",
                             "reasoning_effort must be a word such as none, low, medium or high");
    if (!params->prompt_tokens && !vocabulary->codec)
        return error_invalid(error, is_chat ? "messages" : "prompt",
                             "this model has no tokenizer.json, so its prompts must be token ids");
    if (params->prompt && params->prompt_size > INT32_MAX)
        return error_invalid(
            error, "prompt_size",
            "prompt_size is %zu; give the size in bytes, under 2 GiB, or 0 for a C string",
            params->prompt_size);
    for (size_t i = 0; params->messages && i < params->message_count; i++) {
        if (!params->messages[i].role || !params->messages[i].content)
            return error_invalid(error, "messages", "message %zu has a NULL role or content", i);
    }
    return tokens_check("prompt_tokens", params->prompt_tokens, params->prompt_token_count,
                        INT32_MAX, vocabulary, error);
}

static bool endings_check(const troupe_request *params, const struct vocabulary *vocabulary,
                          struct error *error)
{
    if (params->max_tokens && params->min_tokens > params->max_tokens)
        return error_invalid(error, "min_tokens", "min_tokens (%u) is more than max_tokens (%u)",
                             params->min_tokens, params->max_tokens);
    if (!array_check("stop", params->stop, params->stop_count, TROUPE_MAX_STOPS, error))
        return false;
    if (params->stop_count > 0 && !vocabulary->codec)
        return error_invalid(error, "stop", "stop strings need a model with a tokenizer.json");
    for (size_t i = 0; i < params->stop_count; i++) {
        if (!text_is_valid(params->stop[i]))
            return error_invalid(error, "stop", "stop[%zu] is empty or not valid UTF-8", i);
        size_t size = strlen(params->stop[i]);
        if (size > TROUPE_MAX_STOP_BYTES)
            return error_invalid(error, "stop", "stop[%zu] has %zu bytes; the limit is %d", i, size,
                                 TROUPE_MAX_STOP_BYTES);
    }
    return tokens_check("stop_tokens", params->stop_tokens, params->stop_token_count,
                        TROUPE_MAX_STOPS, vocabulary, error);
}

static bool biases_check(const troupe_request *params, const struct vocabulary *vocabulary,
                         struct error *error)
{
    const char *field = "logit_biases";
    const troupe_logit_bias *biases = params->logit_biases;
    if (!array_check(field, biases, params->logit_bias_count, TROUPE_MAX_LOGIT_BIASES, error))
        return false;
    for (size_t i = 0; i < params->logit_bias_count; i++) {
        if (!token_check(field, biases[i].token, vocabulary, error))
            return false;
        if (!(biases[i].bias >= -REQUEST_MAX_BIAS && biases[i].bias <= REQUEST_MAX_BIAS))
            return error_invalid(error, field, "the bias of token %d must be from %d to %d",
                                 biases[i].token, -REQUEST_MAX_BIAS, REQUEST_MAX_BIAS);
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (biases[earlier].token == biases[i].token)
                return error_invalid(error, field, "token %d has two biases", biases[i].token);
        }
    }
    return true;
}

static bool structured_output_check(const troupe_request *params,
                                    const struct vocabulary *vocabulary, struct error *error)
{
    if (!array_check("one_of", params->one_of, params->one_of_count, MAX_ONE_OF, error))
        return false;
    if (params->one_of && (params->one_of_count == 0 || params->json_schema))
        return error_invalid(error, "one_of", "give either a schema, or at least one option");
    for (size_t i = 0; params->one_of && i < params->one_of_count; i++) {
        if (!text_is_valid(params->one_of[i]))
            return error_invalid(error, "one_of", "option %zu is empty or not valid UTF-8", i);
    }
    if (params->regex && (params->json_schema || params->one_of))
        return error_invalid(error, "regex", "give only one of a schema, options and a regex");
    if (params->regex && !text_is_valid(params->regex))
        return error_invalid(error, "regex", "the regex is empty or not valid UTF-8");
    bool is_structured =
        params->json_schema || params->one_of || params->regex || request_forces_call(params);
    if (is_structured && !vocabulary->codec)
        return error_invalid(error,
                             params->one_of  ? "one_of"
                             : params->regex ? "regex"
                                             : "json_schema",
                             "structured output needs a model with a tokenizer.json");
    return true;
}

static bool tools_check(const troupe_request *params, struct error *error)
{
    if ((unsigned)params->tool_choice > TROUPE_TOOLS_REQUIRED)
        return error_invalid(error, "tool_choice", "tool_choice is not one of troupe_tool_choice");
    const char *field = "allowed_tools";
    size_t count = params->allowed_tool_count;
    if (!array_check(field, params->allowed_tools, count, MAX_ALLOWED_TOOLS, error))
        return false;
    if (params->allowed_tools && (count == 0 || !params->tools_json))
        return error_invalid(error, field,
                             "allowed_tools must name at least one of the request's tools. To "
                             "allow no call, set tool_choice to none");
    for (size_t i = 0; i < count; i++) {
        if (!text_is_valid(params->allowed_tools[i]))
            return error_invalid(error, field, "allowed tool %zu is empty or not valid UTF-8", i);
    }
    return true;
}

static bool numbers_check(const troupe_request *params, struct error *error)
{
    const struct {
        const char *field;
        double value;
        int min;
        int max;
    } ranges[] = {
        {"temperature", params->temperature, 0, REQUEST_MAX_TEMPERATURE},
        {"top_p", params->top_p, 0, 1},
        {"min_p", params->min_p, 0, 1},
        {"presence_penalty", params->presence_penalty, -REQUEST_MAX_PENALTY, REQUEST_MAX_PENALTY},
        {"frequency_penalty", params->frequency_penalty, -REQUEST_MAX_PENALTY, REQUEST_MAX_PENALTY},
        {"choices", params->choices, 0, TROUPE_MAX_CHOICES},
        {"top_logprobs", params->top_logprobs, 0, TROUPE_MAX_TOP_LOGPROBS},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        /* Written so that NaN fails. */
        if (!(ranges[i].value >= ranges[i].min && ranges[i].value <= ranges[i].max))
            return error_invalid(error, ranges[i].field, "%s must be from %d to %d",
                                 ranges[i].field, ranges[i].min, ranges[i].max);
    }
    if (params->seed && !params->has_seed)
        return error_invalid(error, "seed",
                             "seed is set, but has_seed is not; set both or neither");
    float penalty = params->repetition_penalty;
    if (penalty != 0 && !(penalty >= REQUEST_MIN_REPETITION && penalty <= REQUEST_MAX_REPETITION))
        return error_invalid(error, "repetition_penalty",
                             "repetition_penalty must be from %g to %d", REQUEST_MIN_REPETITION,
                             REQUEST_MAX_REPETITION);
    return true;
}

bool request_check_shared(const troupe_request *params, const struct vocabulary *vocabulary,
                          struct error *error)
{
    fenv_t mode = float_mode_enter();
    bool is_valid = endings_check(params, vocabulary, error) &&
                    biases_check(params, vocabulary, error) && tools_check(params, error) &&
                    structured_output_check(params, vocabulary, error) &&
                    numbers_check(params, error);
    float_mode_leave(&mode);
    return is_valid;
}

bool request_check(const troupe_request *params, const struct vocabulary *vocabulary,
                   struct error *error)
{
    return request_check_input(params, vocabulary, error) &&
           request_check_shared(params, vocabulary, error);
}
