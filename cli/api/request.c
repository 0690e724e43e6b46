/* The table of request fields, and the rules that join them.
 * Always: a field is applied, or cannot change the result, or is refused by name. */
#include "cli/api/request.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/api/fields.h"
#include "cli/api/output_format.h"
#include "cli/api/request_copy.h"
#include "cli/base/alloc.h"
#include "cli/base/spelling.h"

enum field_kind {
    FIELD_BOOLEAN,
    FIELD_INTEGER, /* 32 bits */
    FIELD_FLOAT,
    FIELD_CUSTOM,
    FIELD_NEUTRAL, /* supported only at the value that has no effect */
    FIELD_IGNORED, /* cannot change the result */
};

struct field {
    const char *name;
    enum field_kind kind;
    bool is_chat_only;
    size_t offset; /* in struct api_request */
    double min;
    double max;
    field_reader *read;
    const char *neutral; /* as compact JSON */
};

static field_reader read_max_tokens;
static field_reader read_seed;
static field_reader read_top_k;
static field_reader read_logprobs;
static field_reader read_top_logprobs;
static field_reader read_skip_special_tokens;
static field_reader read_timeout;
static field_reader read_cache_salt;
static field_reader read_parallel_tool_calls;
static field_reader read_stream_options;

#define AT(member) .offset = offsetof(struct api_request, member)
#define BOOLEAN(member) .kind = FIELD_BOOLEAN, AT(member)
#define INTEGER(member, from, to) .kind = FIELD_INTEGER, AT(member), .min = (from), .max = (to)
#define FLOAT(member, from, to) .kind = FIELD_FLOAT, AT(member), .min = (from), .max = (to)
#define CUSTOM(reader) .kind = FIELD_CUSTOM, .read = (reader)
#define NEUTRAL(json) .kind = FIELD_NEUTRAL, .neutral = (json)
#define IGNORED .kind = FIELD_IGNORED

/* Fields are read in this order, so a reader may rely on those above it. */
static const struct field fields[] = {
    {"prompt", CUSTOM(field_read_prompt)},
    {"messages", CUSTOM(field_read_messages)},
    {"tools", CUSTOM(field_read_tools), .is_chat_only = true},
    {"chat_template_kwargs", CUSTOM(field_read_template_kwargs), .is_chat_only = true},
    {"tool_choice", CUSTOM(field_read_tool_choice), .is_chat_only = true},
    {"parallel_tool_calls", CUSTOM(read_parallel_tool_calls), .is_chat_only = true},
    {"keep_markup", BOOLEAN(request.keep_markup), .is_chat_only = true},
    {"response_format", CUSTOM(field_read_response_format)},
    {"structured_outputs", CUSTOM(field_read_structured_outputs)},
    {"guided_json", CUSTOM(field_read_schema)},
    {"guided_choice", CUSTOM(field_read_one_of)},

    {"max_tokens", CUSTOM(read_max_tokens)},
    {"max_completion_tokens", CUSTOM(read_max_tokens)},
    {"max_context", INTEGER(request.max_context, 1, INT32_MAX)},
    {"min_tokens", INTEGER(request.min_tokens, 0, INT32_MAX)},
    {"stop", CUSTOM(field_read_stop)},
    {"stop_token_ids", CUSTOM(field_read_stop_tokens)},
    {"ignore_eos", BOOLEAN(request.ignore_eos)},

    {"n", INTEGER(request.choices, 1, TROUPE_MAX_CHOICES)},
    {"seed", CUSTOM(read_seed)},
    {"temperature", FLOAT(request.temperature, 0, 1000)},
    {"top_k", CUSTOM(read_top_k)},
    {"top_p", FLOAT(request.top_p, 0, 1)},
    {"min_p", FLOAT(request.min_p, 0, 1)},
    {"repetition_penalty", FLOAT(request.repetition_penalty, 0.01, 100)},
    {"presence_penalty", FLOAT(request.presence_penalty, -2, 2)},
    {"frequency_penalty", FLOAT(request.frequency_penalty, -2, 2)},
    {"logit_bias", CUSTOM(field_read_logit_bias)},

    {"logprobs", CUSTOM(read_logprobs)},
    {"top_logprobs", CUSTOM(read_top_logprobs), .is_chat_only = true},
    {"prompt_logprobs", INTEGER(options.prompt_logprobs, 0, TROUPE_MAX_TOP_LOGPROBS)},
    {"return_token_ids", BOOLEAN(options.has_token_ids)},
    {"skip_special_tokens", CUSTOM(read_skip_special_tokens)},

    {"priority", INTEGER(request.priority, INT32_MIN, INT32_MAX)},
    {"timeout", CUSTOM(read_timeout)},
    {"cache_salt", CUSTOM(read_cache_salt)},

    {"stream", BOOLEAN(options.is_streamed)},
    {"stream_options", CUSTOM(read_stream_options)},
    {"echo", BOOLEAN(options.has_echo)},

    {"suffix", NEUTRAL("\"\"")},
    {"best_of", NEUTRAL("1")},
    {"modalities", NEUTRAL("[\"text\"]")},
    {"add_generation_prompt", NEUTRAL("true")},
    {"continue_final_message", NEUTRAL("false")},
    {"include_stop_str_in_output", NEUTRAL("false")},
    {"use_beam_search", NEUTRAL("false")},

    {"model", IGNORED},
    {"user", IGNORED},
    {"metadata", IGNORED},
    {"store", IGNORED},
    {"service_tier", IGNORED},
    {"safety_identifier", IGNORED},
    {"prompt_cache_key", IGNORED},
};

enum {
    FIELD_COUNT = sizeof fields / sizeof *fields,
};

static bool check_integer(const char *name, const json_t *value, double min, double max,
                          struct failure *failure)
{
    return field_is_integer(value, min, max) ||
           fail_field(failure, name, "%s must be a whole number from %.0f to %.0f", name, min, max);
}

static bool check_number(const char *name, const json_t *value, double min, double max,
                         struct failure *failure)
{
    double number = json_number_value(value);
    return (json_is_number(value) && number >= min && number <= max) ||
           fail_field(failure, name, "%s must be a number from %.9g to %.9g", name, min, max);
}

static bool check_boolean(const char *name, const json_t *value, struct failure *failure)
{
    return json_is_boolean(value) || fail_field(failure, name, "%s must be true or false", name);
}

static bool read_max_tokens(struct api_request *parsed, const char *name, json_t *value,
                            struct failure *failure)
{
    if (!check_integer(name, value, parsed->options.is_chat ? 1 : 0, UINT32_MAX, failure))
        return false;
    uint32_t limit = (uint32_t)json_number_value(value);
    parsed->options.has_no_output = limit == 0;
    parsed->request.max_tokens = limit ? limit : 1;
    return true;
}

static bool read_seed(struct api_request *parsed, const char *name, json_t *value,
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

static bool read_top_k(struct api_request *parsed, const char *name, json_t *value,
                       struct failure *failure)
{
    if (!check_integer(name, value, -1, INT32_MAX, failure))
        return false;
    parsed->request.top_k = (uint32_t)fmax(json_number_value(value), 0);
    return true;
}

static bool read_logprob_count(struct api_request *parsed, const char *name, json_t *value,
                               struct failure *failure)
{
    if (!check_integer(name, value, 0, TROUPE_MAX_TOP_LOGPROBS, failure))
        return false;
    parsed->options.logprobs = (int)json_number_value(value);
    return true;
}

static bool read_logprobs(struct api_request *parsed, const char *name, json_t *value,
                          struct failure *failure)
{
    if (!parsed->options.is_chat)
        return read_logprob_count(parsed, name, value, failure);
    parsed->options.logprobs = json_is_true(value) ? 0 : -1;
    return check_boolean(name, value, failure);
}

static bool read_top_logprobs(struct api_request *parsed, const char *name, json_t *value,
                              struct failure *failure)
{
    if (parsed->options.logprobs >= 0)
        return read_logprob_count(parsed, name, value, failure);
    return field_is_integer(value, 0, 0) ||
           fail_field(failure, name, "top_logprobs needs \"logprobs\": true");
}

static bool read_skip_special_tokens(struct api_request *parsed, const char *name, json_t *value,
                                     struct failure *failure)
{
    parsed->request.keep_special_tokens = json_is_false(value);
    return check_boolean(name, value, failure);
}

static bool read_timeout(struct api_request *parsed, const char *name, json_t *value,
                         struct failure *failure)
{
    if (!check_number(name, value, 0.001, 4e6, failure))
        return false;
    parsed->request.timeout_ms = (uint32_t)llround(json_number_value(value) * 1000);
    return true;
}

static bool read_cache_salt(struct api_request *parsed, const char *name, json_t *value,
                            struct failure *failure)
{
    parsed->request.cache_salt = json_c_string(value);
    return parsed->request.cache_salt ||
           fail_field(failure, name, "cache_salt must be a string without NUL");
}

static bool read_parallel_tool_calls(struct api_request *parsed, const char *name, json_t *value,
                                     struct failure *failure)
{
    parsed->request.single_tool_call = json_is_false(value);
    return check_boolean(name, value, failure);
}

/* include_obfuscation is accepted and ignored: it would only pad the chunks. */
static bool read_stream_options(struct api_request *parsed, const char *name, json_t *value,
                                struct failure *failure)
{
    bool is_known = json_is_object(value);
    const char *key;
    json_t *option;
    json_object_foreach(value, key, option)
    {
        bool is_ours = strcmp(key, "include_usage") == 0 || strcmp(key, "include_obfuscation") == 0;
        is_known &=
            json_is_null(option) || json_is_false(option) || (is_ours && json_is_true(option));
    }
    parsed->options.has_usage_chunk = json_is_true(json_object_get(value, "include_usage"));
    return is_known ||
           fail_field(failure, name, "stream_options may hold include_usage, as true or false");
}

static bool check_neutral(const struct field *field, const json_t *value, struct failure *failure)
{
    SCOPED char *text = alloc_check(json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT));
    if (strcmp(text, field->neutral) == 0)
        return true;
    failure_format(failure, TROUPE_UNSUPPORTED, field->name,
                   "%s is only supported as %s. Leave it out", field->name, field->neutral);
    return false;
}

static bool read_field(struct api_request *parsed, const struct field *field, json_t *value,
                       struct failure *failure)
{
    if (field->is_chat_only && !parsed->options.is_chat)
        return fail_field(failure, field->name, "%s goes with messages, not with prompt",
                          field->name);
    void *target = (char *)parsed + field->offset;
    switch (field->kind) {
    case FIELD_BOOLEAN:
        *(bool *)target = json_is_true(value);
        return check_boolean(field->name, value, failure);
    case FIELD_INTEGER:
        if (!check_integer(field->name, value, field->min, field->max, failure))
            return false;
        *(int32_t *)target = (int32_t)json_number_value(value);
        return true;
    case FIELD_FLOAT:
        if (!check_number(field->name, value, field->min, field->max, failure))
            return false;
        *(float *)target = (float)json_number_value(value);
        return true;
    case FIELD_CUSTOM:
        return field->read(parsed, field->name, value, failure);
    case FIELD_NEUTRAL:
        return check_neutral(field, value, failure);
    case FIELD_IGNORED:
        break;
    }
    return true;
}

static bool check_name(const char *name, struct failure *failure)
{
    struct spelling spelling = {name, .may_be_abbreviated = true};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (strcmp(name, fields[i].name) == 0)
            return true;
    }
    for (size_t i = 0; i < FIELD_COUNT; i++)
        spelling_consider(&spelling, fields[i].name);
    if (!spelling.nearest)
        return fail_field(failure, name, "the field \"%.60s\" is not supported", name);
    return fail_field(failure, name, "the field \"%.60s\" is not supported. Did you mean \"%s\"?",
                      name, spelling.nearest);
}

static bool read_body(struct api_request *parsed, struct failure *failure)
{
    const char *name;
    json_t *value;
    json_object_foreach(parsed->body, name, value)
    {
        if (!json_is_null(value) && !check_name(name, failure))
            return false;
    }
    parsed->options.is_chat = json_member(parsed->body, "messages");
    if (parsed->options.is_chat == !!json_member(parsed->body, "prompt"))
        return fail_field(failure, "prompt", "give exactly one of prompt and messages");
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        value = json_member(parsed->body, fields[i].name);
        if (value && !read_field(parsed, &fields[i], value, failure))
            return false;
    }
    return true;
}

static bool join_fields(struct api_request *parsed, struct failure *failure)
{
    troupe_request *request = &parsed->request;
    struct reply_options *options = &parsed->options;
    /* A top_p of 0 keeps the likeliest token alone, where the library would read it as "off". */
    if (json_member(parsed->body, "top_p") && request->top_p < FLT_MIN)
        request->top_k = 1;
    if (options->has_echo && options->is_chat)
        return fail_field(failure, "echo", "echo goes with prompt, not with messages");
    request->prompt_logprobs = reply_options_scores(options) >= 0;
    request->top_logprobs = (uint32_t)fmax(fmax(options->logprobs, options->prompt_logprobs), 0);
    options->choices = request->choices ? request->choices : 1;
    if (request->max_tokens && request->min_tokens > request->max_tokens - options->has_no_output)
        return fail_field(failure, "min_tokens", "min_tokens must not be above max_tokens");
    return true;
}

static troupe_request request_with_defaults(const troupe_info *info)
{
    troupe_request request = {.size = sizeof request};
    if (info) {
        request.temperature = info->temperature;
        request.top_k = info->top_k;
        request.top_p = info->top_p;
        request.min_p = info->min_p;
        request.repetition_penalty = info->repetition_penalty;
    }
    return request;
}

bool api_request_parse(struct api_request *parsed, json_t *body, const troupe_info *info,
                       struct failure *failure)
{
    *parsed = (struct api_request){
        .request = request_with_defaults(info),
        .options = {.logprobs = -1, .prompt_logprobs = -1, .prompt_count = 1},
        .body = body,
    };
    if (!read_body(parsed, failure) || !join_fields(parsed, failure)) {
        api_request_free(parsed);
        return false;
    }
    request_detach(parsed);
    api_request_select(parsed, 0);
    return true;
}

void api_request_select(struct api_request *parsed, uint32_t index)
{
    if (!parsed->prompts)
        return;
    const struct request_prompt *prompt = &parsed->prompts[index];
    troupe_request *request = &parsed->request;
    request->prompt = prompt->text;
    request->prompt_size = prompt->text ? prompt->count : 0;
    request->prompt_tokens = prompt->tokens;
    request->prompt_token_count = prompt->tokens ? prompt->count : 0;
}

void api_request_free(struct api_request *parsed)
{
    for (uint32_t i = 0; parsed->prompts && i < parsed->options.prompt_count; i++) {
        free(parsed->prompts[i].text);
        free(parsed->prompts[i].tokens);
    }
    if (parsed->state)
        parsed->state->destroy(parsed->state);
    free(parsed->prompts);
    free(parsed->strings);
    free(parsed->messages_json);
    free(parsed->tools_json);
    free(parsed->template_kwargs_json);
    free(parsed->json_schema);
    free(parsed->one_of);
    free(parsed->logit_biases);
    *parsed = (struct api_request){0};
}

bool field_require(const json_t *body, const char *name, struct failure *failure)
{
    return json_member(body, name) ||
           fail_field(failure, name, "this route needs the field \"%s\"", name);
}
