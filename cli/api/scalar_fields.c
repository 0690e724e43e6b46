/* Reads numbers, flags and short strings out of a request body. */
#include "cli/api/scalar_fields.h"

#include <float.h>
#include <math.h>
#include <string.h>

bool field_check_integer(const char *name, const json_t *value, double min, double max,
                         struct failure *failure)
{
    return field_is_integer(value, min, max) ||
           fail_field(failure, name, "%s must be a whole number from %.0f to %.0f", name, min, max);
}

bool field_check_number(const char *name, const json_t *value, double min, double max,
                        struct failure *failure)
{
    double number = json_number_value(value);
    return (json_is_number(value) && number >= min && number <= max) ||
           fail_field(failure, name, "%s must be a number from %.9g to %.9g", name, min, max);
}

bool field_check_boolean(const char *name, const json_t *value, struct failure *failure)
{
    return json_is_boolean(value) || fail_field(failure, name, "%s must be true or false", name);
}

bool field_read_max_tokens(struct api_request *parsed, const char *name, json_t *value,
                           struct failure *failure)
{
    int min = parsed->options.is_chat ? 1 : 0;
    if (!field_is_integer(value, min, DBL_MAX))
        return fail_field(failure, name, "%s must be a whole number from %d", name, min);
    uint32_t limit = (uint32_t)fmin(json_number_value(value), UINT32_MAX);
    parsed->options.has_no_output = limit == 0;
    parsed->request.max_tokens = limit ? limit : 1;
    return true;
}

bool field_read_seed(struct api_request *parsed, const char *name, json_t *value,
                     struct failure *failure)
{
    /* A real beyond 2^53 may have lost digits already. */
    if (!json_is_integer(value) && !field_is_integer(value, -0x1p53 + 1, 0x1p53 - 1))
        return fail_field(failure, name, "seed must be a whole number that fits 64 bits");
    parsed->request.has_seed = true;
    parsed->request.seed = (uint64_t)(json_is_integer(value) ? json_integer_value(value)
                                                             : (json_int_t)json_real_value(value));
    return true;
}

bool field_read_top_k(struct api_request *parsed, const char *name, json_t *value,
                      struct failure *failure)
{
    if (!field_check_integer(name, value, -1, INT32_MAX, failure))
        return false;
    parsed->request.top_k = (uint32_t)fmax(json_number_value(value), 0);
    return true;
}

static bool read_logprob_count(struct api_request *parsed, const char *name, json_t *value,
                               struct failure *failure)
{
    if (!field_check_integer(name, value, 0, TROUPE_MAX_TOP_LOGPROBS, failure))
        return false;
    parsed->options.logprobs = (int)json_number_value(value);
    return true;
}

bool field_read_logprobs(struct api_request *parsed, const char *name, json_t *value,
                         struct failure *failure)
{
    if (!parsed->options.is_chat)
        return read_logprob_count(parsed, name, value, failure);
    parsed->options.logprobs = json_is_true(value) ? 0 : -1;
    return field_check_boolean(name, value, failure);
}

bool field_read_top_logprobs(struct api_request *parsed, const char *name, json_t *value,
                             struct failure *failure)
{
    if (parsed->options.logprobs >= 0)
        return read_logprob_count(parsed, name, value, failure);
    return field_is_integer(value, 0, 0) ||
           fail_field(failure, name, "top_logprobs needs \"logprobs\": true");
}

bool field_read_timeout(struct api_request *parsed, const char *name, json_t *value,
                        struct failure *failure)
{
    if (!field_check_number(name, value, 0.001, 4e6, failure))
        return false;
    parsed->request.timeout_ms = (uint32_t)llround(json_number_value(value) * 1000);
    return true;
}

bool field_read_cache_salt(struct api_request *parsed, const char *name, json_t *value,
                           struct failure *failure)
{
    parsed->request.cache_salt = json_c_string(value);
    return parsed->request.cache_salt ||
           fail_field(failure, name, "cache_salt must be a string without NUL");
}

/* By default a prompt gains special tokens, and a chat has only those of its template. */
bool field_read_special_tokens(struct api_request *parsed, const char *name, json_t *value,
                               struct failure *failure)
{
    if (parsed->options.is_chat)
        parsed->request.chat_special_tokens = json_is_true(value);
    else
        parsed->request.no_special_tokens = json_is_false(value);
    return field_check_boolean(name, value, failure);
}

/* -1 stands for all that fits, which is known once the other fields are read. */
bool field_read_truncation(struct api_request *parsed, const char *name, json_t *value,
                           struct failure *failure)
{
    if (field_is_integer(value, -1, -1))
        return true;
    if (!field_is_integer(value, 1, DBL_MAX))
        return fail_field(failure, name,
                          "%s must be a whole number from 1, or -1 for all that fits", name);
    parsed->request.truncate_prompt_tokens = (uint32_t)fmin(json_number_value(value), UINT32_MAX);
    return true;
}

bool field_read_reasoning_effort(struct api_request *parsed, const char *name, json_t *value,
                                 struct failure *failure)
{
    static const char *const efforts[] = {"none", "minimal", "low", "medium",
                                          "high", "xhigh",   "max"};
    const char *text = json_c_string(value);
    for (size_t i = 0; text && i < sizeof efforts / sizeof *efforts; i++) {
        if (strcmp(text, efforts[i]) == 0)
            parsed->request.reasoning_effort = efforts[i];
    }
    return parsed->request.reasoning_effort ||
           fail_field(failure, name, "%s must be none, minimal, low, medium, high, xhigh or max",
                      name);
}

/* include_obfuscation is accepted and ignored: it would only pad the chunks. */
bool field_read_stream_options(struct api_request *parsed, const char *name, json_t *value,
                               struct failure *failure)
{
    bool is_valid = json_is_object(value);
    const char *key;
    json_t *option;
    json_object_foreach(value, key, option)
    {
        if (!json_is_true(option))
            is_valid &= json_is_null(option) || json_is_false(option);
        else if (strcmp(key, "include_usage") == 0)
            parsed->options.has_usage_chunk = true;
        else if (strcmp(key, "continuous_usage_stats") == 0)
            parsed->options.has_usage_in_chunks = true;
        else
            is_valid &= strcmp(key, "include_obfuscation") == 0;
    }
    return is_valid || fail_field(failure, name,
                                  "stream_options may hold include_usage and "
                                  "continuous_usage_stats, as true or false");
}
