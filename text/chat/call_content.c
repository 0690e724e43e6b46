/* Follows the call format's description. */
#include "text/chat/call_content.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "runtime/json_text.h"
#include "text/chat/request_text.h"

enum markup_text {
    TEXT_START,
    TEXT_BEFORE_FIRST,
    TEXT_BETWEEN,
    TEXT_AFTER_LAST,
    TEXT_ID_START,
    TEXT_NAME_END,
    TEXT_COUNT,
};

static const char *markup_text_of(const struct call_format *format, enum markup_text which)
{
    const char *const texts[TEXT_COUNT] = {format->start,    format->before_first,
                                           format->between,  format->after_last,
                                           format->id_start, format->name_end};
    return texts[which];
}

struct call_writer {
    const struct call_format *format;
    const struct markup_placeholder *placeholder;
    struct buffer *text;
};

bool call_content_can_hold(const json_t *calls, const struct call_format *format)
{
    return format && format->layout != CALL_TAGGED && format->layout != CALL_QUOTED &&
           (!format->is_single || json_array_size(calls) == 1);
}

static void text_append(const struct call_writer *w, const char *text)
{
    buffer_append(w->text, text, strlen(text));
}

static void string_append(const struct call_writer *w, const json_t *string)
{
    buffer_append(w->text, json_string_value(string), json_string_length(string));
}

static void markup_append(const struct call_writer *w, enum markup_text which)
{
    const char *markup = markup_text_of(w->format, which);
    if (!markup || !*markup)
        return;
    text_append(w, w->placeholder->text);
    text_append(w, (char[]){(char)('0' + which), '\0'});
}

static void json_append(const struct call_writer *w, const json_t *value)
{
    json_text_append(w->text, value, JSON_ENCODE_ANY);
}

static void object_append(const struct call_writer *w, const json_t *arguments)
{
    if (json_string_length(arguments) > 0)
        string_append(w, arguments);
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
    string_append(w, name);
    if (format->id_start) {
        char id[24];
        snprintf(id, sizeof id, "%zu", index);
        markup_append(w, TEXT_ID_START);
        text_append(w, id);
    }
    markup_append(w, TEXT_NAME_END);
    if (format->layout == CALL_PYTHON)
        keywords_append(w, arguments);
    else
        object_append(w, arguments);
}

static bool placeholder_make(struct markup_placeholder *placeholder, struct error *error)
{
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) != sizeof bits)
        return error_errno(error, errno, "drawing random bytes");
    snprintf(placeholder->text, sizeof placeholder->text, "%016" PRIx64 "%016" PRIx64, bits[0],
             bits[1]);
    return true;
}

/* Calls with no marker are recognised only at the start of a reply, so the text follows them. */
bool call_content_write(const json_t *message, const struct call_format *format,
                        struct markup_placeholder *placeholder, struct buffer *text,
                        struct error *error)
{
    if (!placeholder->text[0] && !placeholder_make(placeholder, error))
        return false;
    struct call_writer w = {format, placeholder, text};
    const json_t *calls = json_object_get(message, "tool_calls");
    const json_t *content = json_object_get(message, "content");
    bool has_text = json_string_length(content) > 0;
    if (has_text && format->start) {
        string_append(&w, content);
        text_append(&w, call_format_gap(format));
    }
    markup_append(&w, TEXT_START);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        markup_append(&w, i == 0 ? TEXT_BEFORE_FIRST : TEXT_BETWEEN);
        call_append(&w, tool_function(calls, i), i);
    }
    markup_append(&w, TEXT_AFTER_LAST);
    if (has_text && !format->start) {
        text_append(&w, "\n");
        string_append(&w, content);
    }
    return true;
}

static void markup_copy(struct marked_text *out, const char *markup)
{
    size_t size = markup ? strlen(markup) : 0;
    buffer_append(&out->text, markup, size);
    char *marks = buffer_extend(&out->from_caller, size);
    if (marks)
        memset(marks, false, size);
}

bool call_content_expand(struct marked_text *prompt, const struct call_format *format,
                         const struct markup_placeholder *placeholder, struct error *error)
{
    size_t size = strlen(placeholder->text);
    if (size == 0 || prompt->text.size == 0)
        return true;
    const char *text = prompt->text.bytes;
    struct marked_text expanded = marked_text_empty(prompt->text.allocator);
    size_t at = 0;
    for (const char *found;
         (found = memmem(text + at, prompt->text.size - at, placeholder->text, size));) {
        marked_text_copy(&expanded, prompt, at, (size_t)(found - text));
        at = (size_t)(found - text) + size;
        if (text[at] >= '0' && text[at] < '0' + TEXT_COUNT)
            markup_copy(&expanded, markup_text_of(format, (enum markup_text)(text[at++] - '0')));
    }
    marked_text_copy(&expanded, prompt, at, prompt->text.size);
    marked_text_free(prompt);
    *prompt = expanded;
    return !(expanded.text.failed || expanded.from_caller.failed) || error_no_memory(error);
}
