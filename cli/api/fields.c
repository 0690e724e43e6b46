/* Reads prompts, messages, tools, stops and biases out of a request body. */
#include "cli/api/fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/buffer.h"

enum {
    MAX_PROMPTS = 2048,
};

bool field_refuse_unknown(const char *name, const char *nearest, struct failure *failure)
{
    if (!nearest)
        return fail_field(failure, name, "the field \"%.60s\" is not supported", name);
    return fail_field(failure, name, "the field \"%.60s\" is not supported. Did you mean \"%s\"?",
                      name, nearest);
}

bool text_is(const json_t *value, const char *text)
{
    return json_c_string(value) && strcmp(json_c_string(value), text) == 0;
}

bool keys_check(json_t *object, const char *const *known, const char *name, const char *place,
                struct failure *failure)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        const char *const *match = known;
        while (*match && strcmp(*match, key) != 0)
            match++;
        if (!*match && !json_is_null(value))
            return fail_field(failure, name, "%s has \"%.40s\", which is not supported there",
                              place, key);
    }
    return true;
}

bool field_is_integer(const json_t *value, double min, double max)
{
    double number = json_number_value(value);
    return json_is_number(value) && number == floor(number) && number >= min && number <= max;
}

static bool read_tokens(int32_t *tokens, const char *name, json_t *array, struct failure *failure)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!field_is_integer(item, 0, INT32_MAX))
            return fail_field(failure, name, "%s[%zu] must be a token id: a whole number from 0",
                              name, i);
        tokens[i] = (int32_t)json_number_value(item);
    }
    return true;
}

static bool read_one_prompt(struct request_prompt *prompt, const char *name, json_t *value,
                            struct failure *failure)
{
    if (json_is_string(value)) {
        prompt->count = json_string_length(value);
        prompt->text = alloc_zeroed(prompt->count + 1, 1);
        memcpy(prompt->text, json_string_value(value), prompt->count);
        return true;
    }
    prompt->count = json_array_size(value);
    if (prompt->count == 0)
        return fail_field(failure, name,
                          "prompt must be a string, a list of token ids, or a list of either");
    prompt->tokens = alloc_zeroed(prompt->count, sizeof *prompt->tokens);
    return read_tokens(prompt->tokens, name, value, failure);
}

bool field_read_prompt(struct api_request *parsed, const char *name, json_t *value,
                       struct failure *failure)
{
    const json_t *first = json_array_get(value, 0);
    parsed->is_list = json_is_string(first) || json_is_array(first);
    size_t count = parsed->is_list ? json_array_size(value) : 1;
    if (count > MAX_PROMPTS)
        return fail_field(failure, name, "prompt may list at most %d prompts", MAX_PROMPTS);
    parsed->options.prompt_count = (uint32_t)count;
    parsed->prompts = alloc_zeroed(count, sizeof *parsed->prompts);
    if (!parsed->is_list)
        return read_one_prompt(parsed->prompts, name, value, failure);
    for (size_t i = 0; i < count; i++) {
        if (!read_one_prompt(&parsed->prompts[i], name, json_array_get(value, i), failure))
            return fail_wrap(failure, "prompt[%zu]", i);
    }
    return true;
}

/* NULL unless the part is text, in a spelling that OpenAI or vLLM accepts. */
static const json_t *part_text(const json_t *part)
{
    static const char *const members[][2] = {
        {"text", "text"}, {"input_text", "text"}, {"output_text", "text"}, {"refusal", "refusal"}};
    const char *type = json_c_string(json_object_get(part, "type"));
    for (size_t i = 0; type && i < sizeof members / sizeof *members; i++) {
        if (strcmp(type, members[i][0]) == 0)
            return json_object_get(part, members[i][1]);
    }
    return json_is_string(part) ? part : NULL;
}

/* Templates of text models expect a string, and would print a list of parts as Python does. */
static bool join_content_parts(json_t *message, size_t index, struct failure *failure)
{
    const json_t *parts = json_object_get(message, "content");
    struct buffer joined = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = part_text(json_array_get(parts, i));
        if (!json_is_string(text)) {
            buffer_free(&joined);
            return fail_field(failure, "messages",
                              "messages[%zu].content[%zu] must be {\"type\": \"text\", \"text\": "
                              "...}: only text is supported",
                              index, i);
        }
        if (i)
            buffer_append(&joined, "\n", 1);
        buffer_append(&joined, json_string_value(text), json_string_length(text));
    }
    json_object_set_new(message, "content", json_string_lossy(joined.bytes, joined.size));
    buffer_free(&joined);
    return true;
}

static bool read_message(json_t *message, size_t index, struct failure *failure)
{
    const char *role = json_c_string(json_object_get(message, "role"));
    if (!role)
        return fail_field(failure, "messages",
                          "messages[%zu] must be an object whose role is a string", index);
    const json_t *call = json_object_get(message, "function_call");
    if (json_object_size(call) || json_array_size(call) || json_string_length(call))
        return fail_field(failure, "messages",
                          "messages[%zu].function_call is not supported. Send it in tool_calls",
                          index);
    const json_t *content = json_object_get(message, "content");
    if (json_string_length(json_object_get(message, "refusal")) > 0 &&
        (json_string_length(content) > 0 || json_array_size(content) > 0))
        return fail_field(failure, "messages",
                          "messages[%zu] has both content and a refusal. Give one", index);
    if (json_is_array(content))
        return join_content_parts(message, index, failure);
    bool may_be_silent = json_is_null(content) || (!content && strcmp(role, "assistant") == 0);
    if (!json_is_string(content) && !may_be_silent)
        return fail_field(failure, "messages",
                          "messages[%zu].content must be a string, or a list of text parts", index);
    return true;
}

static const char *keep_as_text(char **storage, const json_t *value)
{
    *storage = alloc_check(json_dumps(value, JSON_COMPACT));
    return *storage;
}

bool field_read_messages(struct api_request *parsed, const char *name, json_t *value,
                         struct failure *failure)
{
    if (!json_array_size(value))
        return fail_field(failure, name, "messages must be a list of at least one message");
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!read_message(json_array_get(value, i), i, failure))
            return false;
    }
    parsed->request.messages_json = keep_as_text(&parsed->messages_json, value);
    return true;
}

bool field_read_tools(struct api_request *parsed, const char *name, json_t *value,
                      struct failure *failure)
{
    bool ok = json_is_array(value);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = json_is_object(json_array_get(value, i));
    if (!ok)
        return fail_field(failure, name, "tools must be a list of objects");
    /* Some templates announce tools for any list, even an empty one. */
    if (json_array_size(value))
        parsed->request.tools_json = keep_as_text(&parsed->tools_json, value);
    return true;
}

bool field_read_template_kwargs(struct api_request *parsed, const char *name, json_t *value,
                                struct failure *failure)
{
    if (!json_is_object(value))
        return fail_field(failure, name, "%s must be an object", name);
    parsed->request.template_kwargs_json = keep_as_text(&parsed->template_kwargs_json, value);
    return true;
}

bool field_read_stop(struct api_request *parsed, const char *name, json_t *value,
                     struct failure *failure)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    troupe_request *request = &parsed->request;
    request->stop = parsed->stop;
    for (size_t i = 0; i < count; i++) {
        const char *stop = json_c_string(json_is_array(value) ? json_array_get(value, i) : value);
        if (!stop)
            return fail_field(failure, name,
                              "stop must be a string or a list of strings, without NUL");
        if (!stop[0])
            continue;
        if (request->stop_count == TROUPE_MAX_STOPS)
            return fail_field(failure, name, "stop may hold at most %d strings", TROUPE_MAX_STOPS);
        parsed->stop[request->stop_count++] = stop;
    }
    return true;
}

bool field_read_stop_tokens(struct api_request *parsed, const char *name, json_t *value,
                            struct failure *failure)
{
    if (!json_is_array(value) || json_array_size(value) > TROUPE_MAX_STOPS)
        return fail_field(failure, name, "%s must be a list of at most %d token ids", name,
                          TROUPE_MAX_STOPS);
    struct reply_options *options = &parsed->options;
    options->stop_token_count = (uint32_t)json_array_size(value);
    parsed->request.stop_tokens = options->stop_tokens;
    parsed->request.stop_token_count = options->stop_token_count;
    return read_tokens(options->stop_tokens, name, value, failure);
}

bool field_read_logit_bias(struct api_request *parsed, const char *name, json_t *value,
                           struct failure *failure)
{
    if (!json_is_object(value) || json_object_size(value) > TROUPE_MAX_LOGIT_BIASES)
        return fail_field(failure, name, "logit_bias must map at most %d token ids to biases",
                          TROUPE_MAX_LOGIT_BIASES);
    troupe_request *request = &parsed->request;
    parsed->logit_biases = alloc_zeroed(json_object_size(value), sizeof *parsed->logit_biases);
    request->logit_biases = parsed->logit_biases;
    const char *key;
    json_t *item;
    json_object_foreach(value, key, item)
    {
        size_t digits = strspn(key, "0123456789");
        if (!digits || digits > 9 || key[digits])
            return fail_field(failure, name, "logit_bias has the key \"%.40s\", not a token id",
                              key);
        if (!json_is_number(item) || fabs(json_number_value(item)) > 100)
            return fail_field(failure, name, "logit_bias[\"%s\"] must be a number from -100 to 100",
                              key);
        parsed->logit_biases[request->logit_bias_count++] = (troupe_logit_bias){
            .token = (int32_t)strtol(key, NULL, 10),
            .bias = (float)json_number_value(item),
        };
    }
    return true;
}
