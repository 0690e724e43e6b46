/* Lists OpenAI's fields and vLLM's, and the commonest of other programs', and reads a body by that
 * list. */
#include "cli/api/field_table.h"

#include <string.h>

#include "cli/api/output_format.h"
#include "cli/api/scalar_fields.h"
#include "cli/base/alloc.h"
#include "cli/base/spelling.h"

enum field_kind {
    FIELD_BOOLEAN,
    FIELD_NEGATED, /* a boolean that is stored as its opposite */
    FIELD_INTEGER, /* 32 bits */
    FIELD_FLOAT,
    FIELD_CUSTOM,
    FIELD_REFUSED,
    FIELD_SKIPPED, /* cannot change the result */
};

enum field_input {
    FOR_ANY,
    FOR_MESSAGES,
    FOR_PROMPT,
};

struct field {
    const char *name;
    enum field_kind kind;
    enum field_input input;
    size_t offset; /* in struct api_request */
    double min;
    double max;
    field_reader *read;
    /* The value that has no effect, as JSON. It is accepted where any other is refused. */
    const char *neutral;
    const char *instead; /* the field to use in place of a refused one */
};

#define AT(member) .offset = offsetof(struct api_request, member)
#define BOOLEAN(member) .kind = FIELD_BOOLEAN, AT(member)
#define NEGATED(member) .kind = FIELD_NEGATED, AT(member)
#define INTEGER(member, from, to) .kind = FIELD_INTEGER, AT(member), .min = (from), .max = (to)
#define FLOAT(member, from, to) .kind = FIELD_FLOAT, AT(member), .min = (from), .max = (to)
#define CUSTOM(reader) .kind = FIELD_CUSTOM, .read = (reader)
#define REFUSED .kind = FIELD_REFUSED
#define SKIPPED .kind = FIELD_SKIPPED
#define CHAT .input = FOR_MESSAGES

/* Fields are read in this order, so a reader may rely on those above it. */
static const struct field fields[] = {
    {"prompt", CUSTOM(field_read_prompt)},
    {"messages", CUSTOM(field_read_messages)},
    {"chat_template_kwargs", CUSTOM(field_read_template_kwargs), CHAT, .neutral = "{}"},
    {"add_generation_prompt", NEGATED(request.no_generation_prompt), CHAT, .neutral = "true"},
    {"continue_final_message", BOOLEAN(request.continue_final_message), CHAT, .neutral = "false"},
    {"add_special_tokens", CUSTOM(field_read_special_tokens)},
    {"truncate_prompt_tokens", CUSTOM(field_read_truncation)},

    {"tools", CUSTOM(field_read_tools), CHAT, .neutral = "[]"},
    {"tool_choice", CUSTOM(field_read_tool_choice), CHAT},
    {"parallel_tool_calls", NEGATED(request.single_tool_call), CHAT},
    {"reasoning_effort", CUSTOM(field_read_reasoning_effort), CHAT},
    {"keep_markup", BOOLEAN(request.keep_markup), CHAT},
    {"response_format", CUSTOM(field_read_response_format)},
    {"structured_outputs", CUSTOM(field_read_structured_outputs)},
    {"guided_json", CUSTOM(field_read_schema)},
    {"guided_choice", CUSTOM(field_read_one_of)},
    {"guided_regex", CUSTOM(field_read_regex)},
    {"regex", CUSTOM(field_read_regex)},

    {"max_tokens", CUSTOM(field_read_max_tokens)},
    {"max_completion_tokens", CUSTOM(field_read_max_tokens)},
    {"max_context", INTEGER(request.max_context, 1, INT32_MAX)},
    {"min_tokens", INTEGER(request.min_tokens, 0, INT32_MAX)},
    {"stop", CUSTOM(field_read_stop)},
    {"stop_token_ids", CUSTOM(field_read_stop_tokens)},
    {"include_stop_str_in_output", BOOLEAN(request.keep_stop_string)},
    {"ignore_eos", BOOLEAN(request.ignore_eos)},

    {"n", INTEGER(request.choices, 1, TROUPE_MAX_CHOICES)},
    {"seed", CUSTOM(field_read_seed)},
    {"temperature", FLOAT(request.temperature, 0, 1000)},
    {"top_k", CUSTOM(field_read_top_k)},
    {"top_p", FLOAT(request.top_p, 0, 1)},
    {"min_p", FLOAT(request.min_p, 0, 1)},
    {"repetition_penalty", FLOAT(request.repetition_penalty, 0.01, 100)},
    {"presence_penalty", FLOAT(request.presence_penalty, -2, 2)},
    {"frequency_penalty", FLOAT(request.frequency_penalty, -2, 2)},
    {"logit_bias", CUSTOM(field_read_logit_bias)},

    {"logprobs", CUSTOM(field_read_logprobs)},
    {"top_logprobs", CUSTOM(field_read_top_logprobs), CHAT},
    {"prompt_logprobs", INTEGER(options.prompt_logprobs, 0, TROUPE_MAX_TOP_LOGPROBS)},
    {"return_token_ids", BOOLEAN(options.has_token_ids)},
    {"skip_special_tokens", NEGATED(request.keep_special_tokens)},

    {"priority", INTEGER(request.priority, INT32_MIN, INT32_MAX)},
    {"timeout", CUSTOM(field_read_timeout)},
    {"cache_salt", CUSTOM(field_read_cache_salt)},

    {"stream", BOOLEAN(options.is_streamed)},
    {"stream_options", CUSTOM(field_read_stream_options)},
    {"echo", BOOLEAN(options.has_echo), .input = FOR_PROMPT, .neutral = "false"},

    /* OpenAI's */
    {"audio", REFUSED},
    {"best_of", REFUSED, .neutral = "1"},
    {"function_call", REFUSED, .neutral = "\"none\"", .instead = "tool_choice"},
    {"functions", REFUSED, .neutral = "[]", .instead = "tools"},
    {"modalities", REFUSED, .neutral = "[\"text\"]"},
    {"moderation", REFUSED},
    {"suffix", REFUSED, .neutral = "\"\""},
    {"web_search_options", REFUSED},
    {"metadata", SKIPPED},
    {"model", SKIPPED},
    {"prediction", SKIPPED},
    {"prompt_cache_key", SKIPPED},
    {"prompt_cache_options", SKIPPED},
    {"prompt_cache_retention", SKIPPED},
    {"safety_identifier", SKIPPED},
    {"service_tier", SKIPPED},
    {"store", SKIPPED},
    {"user", SKIPPED},
    {"verbosity", SKIPPED}, /* a hint that only OpenAI's own models can be given */

    /* vLLM's */
    {"allowed_token_ids", REFUSED, .instead = "logit_bias"},
    {"bad_words", REFUSED, .neutral = "[]"},
    {"chat_template", REFUSED},
    {"documents", REFUSED, .neutral = "[]", .instead = "chat_template_kwargs"},
    {"early_stopping", REFUSED, .neutral = "false"},
    {"guided_grammar", REFUSED},
    {"guided_whitespace_pattern", REFUSED},
    {"include_reasoning", REFUSED, .neutral = "true"},
    {"kv_transfer_params", REFUSED, .neutral = "{}"},
    {"length_penalty", REFUSED, .neutral = "1"},
    {"logits_processors", REFUSED, .neutral = "[]"},
    {"logprob_token_ids", REFUSED, .neutral = "[]"},
    {"prompt_embeds", REFUSED},
    {"repetition_detection", REFUSED},
    {"return_prompt_text", REFUSED, .neutral = "false"},
    {"return_token_offsets", REFUSED, .neutral = "false"},
    {"return_token_strs", REFUSED, .neutral = "false"},
    {"return_tokens_as_token_ids", REFUSED, .neutral = "false", .instead = "return_token_ids"},
    {"thinking_token_budget", REFUSED, .neutral = "-1", .instead = "reasoning_effort"},
    {"truncation_side", REFUSED, .neutral = "\"left\""},
    {"use_beam_search", REFUSED, .neutral = "false"},
    {"vllm_xargs", REFUSED, .neutral = "{}"},
    {"watermarking", REFUSED, .neutral = "false"},
    {"guided_decoding_backend", SKIPPED},
    {"media_io_kwargs", SKIPPED},
    {"mm_processor_kwargs", SKIPPED},
    {"request_id", SKIPPED},
    {"session_id", SKIPPED},
    {"spaces_between_special_tokens", SKIPPED},
    {"stream_interval", SKIPPED},

    /* Those of transformers, Anthropic, llama.cpp and Ollama */
    {"do_sample", REFUSED, .instead = "temperature"},
    {"enable_thinking", REFUSED, .instead = "reasoning_effort"},
    {"max_length", REFUSED, .instead = "max_context"},
    {"max_new_tokens", REFUSED, .instead = "max_tokens"},
    {"max_output_tokens", REFUSED, .instead = "max_tokens"},
    {"min_new_tokens", REFUSED, .instead = "min_tokens"},
    {"n_predict", REFUSED, .instead = "max_tokens"},
    {"no_repeat_ngram_size", REFUSED, .neutral = "0"},
    {"num_beams", REFUSED, .neutral = "1"},
    {"num_return_sequences", REFUSED, .neutral = "1", .instead = "n"},
    {"repeat_penalty", REFUSED, .neutral = "1", .instead = "repetition_penalty"},
    {"stop_sequences", REFUSED, .neutral = "[]", .instead = "stop"},
    {"system", REFUSED, .instead = "messages"},
    {"temp", REFUSED, .instead = "temperature"},
    {"typical_p", REFUSED, .neutral = "1"},
    {"cache_prompt", SKIPPED},
    {"keep_alive", SKIPPED},
};

enum {
    FIELD_COUNT = sizeof fields / sizeof *fields,
};

static const struct field *field_find(const char *name)
{
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (strcmp(name, fields[i].name) == 0)
            return &fields[i];
    }
    return NULL;
}

const char *request_nearest_field(const char *name)
{
    const struct field *exact = field_find(name);
    if (exact && exact->kind != FIELD_SKIPPED)
        return exact->name;
    struct spelling spelling = {.typed = name};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (fields[i].kind != FIELD_SKIPPED)
            spelling_consider(&spelling, fields[i].name);
    }
    return spelling.nearest;
}

static bool is_neutral(const struct field *field, const json_t *value)
{
    json_t *neutral =
        field->neutral ? alloc_check(json_loads(field->neutral, JSON_DECODE_ANY, NULL)) : NULL;
    bool is_equal = json_is_number(neutral) && json_is_number(value)
                        ? json_number_value(neutral) == json_number_value(value)
                        : json_equal(neutral, value);
    json_decref(neutral);
    return is_equal;
}

bool request_field_has_no_effect(const char *name, const json_t *value)
{
    const struct field *field = field_find(name);
    return field && (field->kind == FIELD_SKIPPED ||
                     (field->kind == FIELD_REFUSED && is_neutral(field, value)));
}

static bool field_refuse(const struct field *field, struct failure *failure)
{
    SCOPED char *fault = field->neutral ? alloc_format("is only supported as %s", field->neutral)
                                        : alloc_format("is not supported");
    failure_format(failure, TROUPE_UNSUPPORTED, field->name, "%s %s. %s%s", field->name, fault,
                   field->instead ? "Use " : "Leave it out", field->instead ? field->instead : "");
    return false;
}

static bool field_read(struct api_request *parsed, const struct field *field, json_t *value,
                       struct failure *failure)
{
    bool is_chat = parsed->options.is_chat;
    if (field->input == (is_chat ? FOR_PROMPT : FOR_MESSAGES))
        return is_neutral(field, value) ||
               fail_field(failure, field->name, "%s goes with %s", field->name,
                          is_chat ? "prompt, not with messages" : "messages, not with prompt");
    void *target = (char *)parsed + field->offset;
    switch (field->kind) {
    case FIELD_BOOLEAN:
    case FIELD_NEGATED:
        *(bool *)target = json_is_true(value) == (field->kind == FIELD_BOOLEAN);
        return field_check_boolean(field->name, value, failure);
    case FIELD_INTEGER:
        if (!field_check_integer(field->name, value, field->min, field->max, failure))
            return false;
        *(int32_t *)target = (int32_t)json_number_value(value);
        return true;
    case FIELD_FLOAT:
        if (!field_check_number(field->name, value, field->min, field->max, failure))
            return false;
        *(float *)target = (float)json_number_value(value);
        return true;
    case FIELD_CUSTOM:
        return field->read(parsed, field->name, value, failure);
    case FIELD_REFUSED:
        return is_neutral(field, value) || field_refuse(field, failure);
    case FIELD_SKIPPED:
        break;
    }
    return true;
}

static bool name_check(const char *name, struct failure *failure)
{
    return field_find(name) || field_refuse_unknown(name, request_nearest_field(name), failure);
}

bool request_read_fields(struct api_request *parsed, struct failure *failure)
{
    const char *name;
    json_t *value;
    json_object_foreach(parsed->body, name, value)
    {
        if (!json_is_null(value) && !name_check(name, failure))
            return false;
    }
    parsed->options.is_chat = json_member(parsed->body, "messages");
    if (parsed->options.is_chat == !!json_member(parsed->body, "prompt"))
        return fail_field(failure, "prompt", "give exactly one of prompt and messages");
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        value = json_member(parsed->body, fields[i].name);
        if (value && !field_read(parsed, &fields[i], value, failure))
            return false;
    }
    return true;
}
