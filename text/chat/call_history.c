/* Builds a new list of messages. A message's results are the tool messages just after it. They pair
 * with its calls by id if all of them can, and otherwise by position. */
#include "text/chat/call_history.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "runtime/integer.h"
#include "text/chat/message_edit.h"
#include "text/chat/request_text.h"

#define ID_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum {
    SHORT_ID_SIZE = 9,
};

struct history {
    const struct fit_options *options;
    json_t *messages;   /* the new list */
    size_t call_count;  /* in that list */
    size_t last_answer; /* in the old list: the last assistant's message with no calls, or 0 */
    struct error *error;
};

/* The same id always gives the same one. A missing id is made from the call's number. */
static json_t *short_id_new(json_t *id, size_t number)
{
    const char *text = json_string_value(id);
    size_t size = json_string_length(id);
    if (size == SHORT_ID_SIZE && strspn(text, ID_CHARACTERS) == size)
        return json_incref(id);
    char digits[sizeof(uint64_t) * 2 + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64, XXH64(text, size, size ? 0 : number));
    return json_stringn(digits, SHORT_ID_SIZE);
}

/* Either `call` or `result` may be NULL. */
static bool pair_fit(struct history *history, json_t *call, json_t *name, json_t *result)
{
    const struct template_traits *traits = history->options->traits;
    const struct call_format *format = history->options->format;
    struct error *error = history->error;
    size_t number = history->call_count;
    history->call_count += call != NULL;
    if (name && result && traits->needs_result_names &&
        !json_string_length(json_object_get(result, "name")) &&
        !member_set(result, "name", json_incref(name), error))
        return false;
    bool has_name_in_id = call && (traits->writes_own_ids || format->has_name_in_id);
    if (!has_name_in_id && !traits->needs_short_ids)
        return true;
    json_t *given = call ? json_object_get(call, "id") : json_object_get(result, "tool_call_id");
    json_t *id = has_name_in_id ? json_sprintf("functions.%s:%zu", json_string_value(name), number)
                                : short_id_new(given, number);
    bool is_set = (!call || member_set(call, "id", json_incref(id), error)) &&
                  (!result || member_set(result, "tool_call_id", json_incref(id), error));
    json_decref(id);
    return is_set;
}

/* Returns a new list with each call's result, or null for a call that has none, followed by any
 * results that are left over. NULL if memory ran out. */
static json_t *results_pair(const json_t *calls, json_t *results)
{
    json_t *by_id = json_object();
    json_t *paired = json_array();
    bool is_made = by_id && paired;
    for (size_t i = 0; is_made && i < json_array_size(results); i++) {
        json_t *result = json_array_get(results, i);
        const char *id = json_string_value(json_object_get(result, "tool_call_id"));
        is_made = !id || json_object_set(by_id, id, result) == 0;
    }
    size_t count = 0;
    for (size_t i = 0; is_made && i < json_array_size(calls); i++) {
        const char *id = json_string_value(json_object_get(json_array_get(calls, i), "id"));
        json_t *result = json_object_get(by_id, id);
        is_made = json_array_append(paired, result ? result : json_null()) == 0;
        count += json_object_del(by_id, id) == 0;
    }
    json_decref(by_id);
    if (is_made && count == json_array_size(results))
        return paired;
    json_decref(paired);
    return is_made ? json_incref(results) : NULL;
}

/* Adds a message for one call. The first call's has the old message's text and reasoning too. */
static bool single_call_add(struct history *history, json_t *message, json_t *call, bool is_first)
{
    json_t *own = is_first ? json_copy(message) : json_pack("{ss}", "role", "assistant");
    return list_append(history->messages, own, history->error) &&
           member_set(own, "tool_calls", json_pack("[O]", call), history->error);
}

static bool message_add(struct history *history, json_t *message, const json_t *calls,
                        const json_t *paired)
{
    bool splits = history->options->traits->shows_one_call && json_array_size(calls) > 1;
    if (!splits && !list_append(history->messages, json_incref(message), history->error))
        return false;
    for (size_t i = 0; i < MAX(json_array_size(calls), json_array_size(paired)); i++) {
        json_t *call = json_array_get(calls, i);
        json_t *result = json_array_get(paired, i);
        result = json_is_null(result) ? NULL : result;
        if (!pair_fit(history, call, json_object_get(tool_function(calls, i), "name"), result) ||
            (splits && call && !single_call_add(history, message, call, i == 0)) ||
            (result && !list_append(history->messages, json_incref(result), history->error)))
            return false;
    }
    return true;
}

/* A template that takes the text beside a call as reasoning drops it once an answer follows, if not
 * sooner. */
static bool early_text_add(struct history *history, json_t *message, size_t index)
{
    json_t *content = json_object_get(message, "content");
    const struct template_traits *traits = history->options->traits;
    bool keeps_reasoning = index >= history->last_answer && !traits->drops_call_reasoning;
    if (!traits->takes_text_as_reasoning || keeps_reasoning || message_call_count(message) == 0 ||
        json_string_length(content) == 0)
        return true;
    json_t *text = json_pack("{ss sO}", "role", "assistant", "content", content);
    json_object_del(message, "content");
    return list_append(history->messages, text, history->error);
}

/* Adds the message at `*next` and its results, and advances `*next` past them. */
static bool turn_add(struct history *history, const json_t *messages, size_t *next)
{
    json_t *message = json_array_get(messages, *next);
    if (!early_text_add(history, message, (*next)++))
        return false;
    json_t *results = json_array();
    bool is_added = true;
    for (json_t *result;
         is_added && (result = json_array_get(messages, *next)) && message_has_role(result, "tool");
         (*next)++)
        is_added = json_array_append(results, result) == 0;
    const json_t *calls =
        message_has_role(message, "assistant") ? json_object_get(message, "tool_calls") : NULL;
    json_t *paired = is_added ? results_pair(calls, results) : NULL;
    is_added =
        paired ? message_add(history, message, calls, paired) : error_no_memory(history->error);
    json_decref(paired);
    json_decref(results);
    return is_added;
}

bool call_history_fit(struct conversation *conversation, const struct fit_options *options,
                      struct error *error)
{
    struct history history = {options, json_array(), .error = error};
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        const json_t *message = json_array_get(conversation->messages, i);
        if (message_has_role(message, "assistant") && message_call_count(message) == 0)
            history.last_answer = i;
    }
    bool is_fitted = true;
    for (size_t next = 0; is_fitted && next < json_array_size(conversation->messages);)
        is_fitted = turn_add(&history, conversation->messages, &next);
    json_decref(conversation->messages);
    conversation->messages = history.messages;
    return is_fitted;
}
