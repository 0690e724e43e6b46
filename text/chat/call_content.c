/* Follows the call format's description. */
#include "text/chat/call_content.h"

#include <stdio.h>
#include <string.h>

#include "runtime/json_text.h"
#include "text/chat/message_edit.h"
#include "text/chat/request_text.h"

struct call_writer {
    const struct call_format *format;
    const struct placeholder_key *key;
    struct buffer *text;
};

bool call_content_can_hold(const json_t *calls, const struct call_format *format)
{
    return format->layout != CALL_TAGGED && format->layout != CALL_QUOTED &&
           (!format->is_single || json_array_size(calls) == 1);
}

static void text_append(const struct call_writer *w, const char *text)
{
    buffer_append(w->text, text, strlen(text));
}

static void markup_append(const struct call_writer *w, enum placeholder_kind kind)
{
    placeholder_append(w->text, w->key, kind);
}

static void json_append(const struct call_writer *w, const json_t *value)
{
    json_text_append(w->text, value, JSON_AS_TYPED);
}

static void object_append(const struct call_writer *w, const json_t *arguments)
{
    if (json_string_length(arguments) > 0)
        string_append(w->text, "", arguments);
    else if (!arguments || json_is_string(arguments) || json_is_null(arguments))
        text_append(w, "{}");
    else
        json_append(w, arguments);
}

static void keywords_append(const struct call_writer *w, json_t *arguments)
{
    const char *separator = "";
    const char *key;
    json_t *value;
    json_object_foreach(arguments, key, value)
    {
        text_append(w, separator);
        text_append(w, key);
        text_append(w, w->format->key_end);
        if (json_is_boolean(value) || json_is_null(value))
            text_append(w, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
        else
            json_append(w, value);
        separator = w->format->separator;
    }
}

static void call_append(const struct call_writer *w, const json_t *function, size_t index)
{
    const struct call_format *format = w->format;
    const json_t *name = json_object_get(function, "name");
    json_t *arguments = json_object_get(function, "arguments");
    if (format->layout == CALL_OBJECT) {
        text_append(w, "{\"");
        text_append(w, format->name_key);
        text_append(w, "\": ");
        json_append(w, name);
        text_append(w, ", \"");
        text_append(w, format->arguments_key);
        text_append(w, "\": ");
        object_append(w, arguments);
        text_append(w, "}");
        return;
    }
    string_append(w->text, "", name);
    if (format->id_start) {
        char id[24];
        snprintf(id, sizeof id, "%zu", index);
        markup_append(w, PLACEHOLDER_ID_START);
        text_append(w, id);
    }
    markup_append(w, PLACEHOLDER_NAME_END);
    if (format->layout == CALL_PYTHON)
        keywords_append(w, arguments);
    else
        object_append(w, arguments);
}

/* Calls with no marker are recognised only at the start of a reply, so the text follows them. */
bool call_content_write(const json_t *message, const struct call_format *format,
                        struct placeholder_key *key, struct buffer *text, struct error *error)
{
    if (!placeholder_key_draw(key, error))
        return false;
    struct call_writer w = {format, key, text};
    const json_t *calls = json_object_get(message, "tool_calls");
    const json_t *content = json_object_get(message, "content");
    if (format->start && json_string_length(content) > 0) {
        string_append(text, "", content);
        text_append(&w, call_format_gap(format));
    }
    markup_append(&w, PLACEHOLDER_START);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        markup_append(&w, i == 0 ? PLACEHOLDER_BEFORE_FIRST : PLACEHOLDER_BETWEEN);
        call_append(&w, tool_function(calls, i), i);
    }
    markup_append(&w, PLACEHOLDER_AFTER_LAST);
    if (!format->start)
        string_append(text, "\n", content);
    return true;
}
