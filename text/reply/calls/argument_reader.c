/* A state machine. Each state's function returns MATCH_YES once it has made progress. */
#include "text/reply/calls/argument_reader.h"

#include <string.h>

#include "runtime/integer.h"

#define CLOSERS ")}<" /* outside tags, each of these ends the arguments */

enum {
    MAX_KEY_BYTES = 1024,
};

struct argument_reader argument_reader_new(const struct call_format *format,
                                           const troupe_allocator *allocator)
{
    return (struct argument_reader){format, .value = value_reader_new(format, allocator),
                                    .trial.allocator = allocator};
}

void argument_reader_free(struct argument_reader *r)
{
    value_reader_free(&r->value);
    buffer_free(&r->trial);
}

void argument_reader_begin(struct argument_reader *r, const struct schema_properties *properties)
{
    r->properties = properties;
    r->state = r->format->key_end ? ARGUMENTS_NEXT : ARGUMENTS_OBJECT;
    r->count = 0;
    value_reader_reset(&r->value);
}

static void text_append(struct buffer *json, const char *text)
{
    buffer_append(json, text, strlen(text));
}

static enum match state_enter(struct argument_reader *r, enum argument_state state)
{
    r->state = state;
    return MATCH_YES;
}

/* A number that the end of the reply meets may have been cut, so that end completes no value. */
static enum match value_read(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    struct cursor unended = {cursor->text, cursor->size, cursor->at, .is_end = false};
    enum match match = value_reader_advance(&r->value, &unended, json);
    cursor->at = unended.at;
    if (match == MATCH_NO)
        value_reader_close(&r->value, json);
    return match;
}

/* ---- Keys ---- */

bool argument_key_fits(const struct call_format *format, const char *key)
{
    return strlen(key) <= MAX_KEY_BYTES &&
           (format->layout == CALL_TAGGED ||
            !(byte_is_among(*key, CLOSERS) || byte_is_among(*key, format->separator)));
}

/* MATCH_NO where the arguments end. */
static enum match argument_open(struct argument_reader *r, struct cursor *cursor)
{
    if (!cursor_skip_space(cursor))
        return MATCH_MAYBE;
    const struct call_format *format = r->format;
    struct cursor after = *cursor;
    if (cursor_take_markup(&after, format->separator) == MATCH_MAYBE)
        return MATCH_MAYBE;
    if (after.at > cursor->at) {
        *cursor = after;
        return MATCH_YES;
    }
    enum match match = MATCH_YES;
    if (format->layout == CALL_TAGGED)
        match = cursor_take_markup(cursor, format->key_start);
    else if (byte_is_among(cursor->text[cursor->at], CLOSERS))
        match = MATCH_NO;
    r->item_start = cursor->at;
    return match == MATCH_YES ? state_enter(r, ARGUMENTS_KEY) : match;
}

static unsigned property_kinds(const struct schema_properties *properties, const char *key,
                               size_t size)
{
    if (!properties)
        return KIND_ANY;
    unsigned kinds = properties->other_kinds;
    for (size_t i = 0; i < properties->count; i++) {
        const struct schema_property *property = &properties->list[i];
        if (strlen(property->name) == size && memcmp(property->name, key, size) == 0)
            kinds = property->kinds;
    }
    return kinds ? kinds : KIND_ANY;
}

static enum match key_read(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    const struct call_format *format = r->format;
    bool marks_strings = format->string_start && strcmp(format->string_start, format->key_end) != 0;
    const char *key = cursor->text + r->item_start;
    size_t size = cursor->at - r->item_start;
    enum match string = marks_strings ? cursor_take_markup(cursor, format->string_start) : MATCH_NO;
    enum match match = string == MATCH_NO ? cursor_take_markup(cursor, format->key_end) : string;
    if (match == MATCH_NO && (size == MAX_KEY_BYTES || key[size] == '\n'))
        return MATCH_NO;
    if (match == MATCH_NO)
        cursor->at++;
    if (match != MATCH_YES)
        return match == MATCH_NO ? MATCH_YES : MATCH_MAYBE;
    text_append(json, r->count++ ? ", \"" : "{\"");
    json_escaped_append(json, key, size);
    text_append(json, "\": ");
    value_reader_reset(&r->value);
    if (format->layout != CALL_TAGGED)
        return state_enter(r, ARGUMENTS_VALUE);
    r->kinds = !marks_strings        ? property_kinds(r->properties, key, size)
               : string == MATCH_YES ? KIND_STRING
                                     : KIND_ANY & ~KIND_STRING;
    return state_enter(r, ARGUMENTS_TAG_START);
}

/* ---- Tagged values ---- */

static size_t trimmed_size(const char *text)
{
    size_t size = strlen(text);
    while (size > 0 && byte_is_space(text[size - 1]))
        size--;
    return size;
}

/* Takes value_end, with or without the whitespace that it starts with. */
static enum match value_end_take(const struct argument_reader *r, struct cursor *cursor)
{
    const char *end = r->format->value_end;
    enum match match = cursor_take(cursor, end, trimmed_size(end));
    end += strspn(end, SPACE);
    return match == MATCH_NO ? cursor_take(cursor, end, trimmed_size(end)) : match;
}

static enum match tag_start_read(struct argument_reader *r, struct cursor *cursor)
{
    const char *start = r->format->string_start;
    const char *space = start + trimmed_size(start);
    struct cursor after = *cursor;
    if (cursor_take(&after, space, strlen(space)) == MATCH_MAYBE)
        return MATCH_MAYBE;
    enum match cdata =
        r->format->has_cdata ? cursor_take(&after, CDATA_START, strlen(CDATA_START)) : MATCH_NO;
    if (cdata == MATCH_MAYBE)
        return MATCH_MAYBE;
    *cursor = after;
    r->is_cdata = cdata == MATCH_YES;
    r->kinds = r->is_cdata ? KIND_STRING : r->kinds;
    r->item_start = r->tag_end = cursor->at;
    buffer_truncate(&r->trial, 0);
    return state_enter(r, ARGUMENTS_TRIAL);
}

static enum match string_open(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    cursor->at = r->item_start;
    text_append(json, "\"");
    return state_enter(r, ARGUMENTS_STRING);
}

static enum match string_end_take(const struct argument_reader *r, struct cursor *cursor)
{
    struct cursor after = *cursor;
    if (r->is_cdata && cursor_take(&after, CDATA_END, strlen(CDATA_END)) == MATCH_MAYBE)
        return MATCH_MAYBE;
    enum match match = value_end_take(r, &after);
    if (match == MATCH_YES)
        *cursor = after;
    return match;
}

static enum match string_read(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    enum match match;
    while ((match = string_end_take(r, cursor)) == MATCH_NO)
        json_escaped_append(json, cursor->text + cursor->at++, 1);
    if (match == MATCH_MAYBE)
        return match;
    text_append(json, "\"");
    return state_enter(r, ARGUMENTS_NEXT);
}

/* The text from the cursor to the value's end, or as much of it as is certain. */
static struct cursor value_text_find(struct argument_reader *r, const struct cursor *cursor)
{
    struct cursor end = {cursor->text, cursor->size, .at = MAX(r->tag_end, cursor->at)};
    enum match match;
    for (r->tag_end = end.at; (match = value_end_take(r, &end)) == MATCH_NO; end.at++)
        r->tag_end++;
    return (struct cursor){cursor->text, r->tag_end, cursor->at, .is_end = match == MATCH_YES};
}

/* Text is JSON if it parses, unless the property may be a string and may not be of that kind. */
static enum match trial_read(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    bool may_be_string = r->kinds & KIND_STRING;
    if (r->kinds == KIND_STRING)
        return string_open(r, cursor, json);
    struct cursor text = value_text_find(r, cursor);
    if (!may_be_string && r->value.state == VALUE_START && cursor_skip_space(&text) &&
        byte_is_among(text.text[text.at], "[{\"'"))
        return state_enter(r, ARGUMENTS_VALUE);
    enum match match = value_reader_advance(&r->value, &text, &r->trial);
    json->failed |= r->trial.failed;
    bool is_wrong_kind = may_be_string && (r->value.kind & ~(r->kinds & ~KIND_STRING));
    if (match == MATCH_NO || is_wrong_kind || r->value.has_bare_word ||
        (match == MATCH_YES ? cursor_skip_space(&text) : text.is_end))
        return string_open(r, cursor, json);
    cursor->at = text.at;
    if (!text.is_end)
        return MATCH_MAYBE;
    buffer_append(json, r->trial.bytes, r->trial.size);
    return state_enter(r, ARGUMENTS_TAG_END);
}

/* Drops anything between the value and its end. */
static enum match tag_end_read(struct argument_reader *r, struct cursor *cursor)
{
    enum match match;
    while ((match = value_end_take(r, cursor)) == MATCH_NO)
        cursor->at++;
    return match == MATCH_YES ? state_enter(r, ARGUMENTS_NEXT) : match;
}

/* ---- The whole object ---- */

static enum match state_read(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    enum match match;
    switch (r->state) {
    case ARGUMENTS_NEXT:
        return argument_open(r, cursor);
    case ARGUMENTS_KEY:
        return key_read(r, cursor, json);
    case ARGUMENTS_TAG_START:
        return tag_start_read(r, cursor);
    case ARGUMENTS_TRIAL:
        return trial_read(r, cursor, json);
    case ARGUMENTS_STRING:
        return string_read(r, cursor, json);
    case ARGUMENTS_TAG_END:
        return tag_end_read(r, cursor);
    default:
        match = value_read(r, cursor, json);
        if (match != MATCH_MAYBE && r->format->layout == CALL_TAGGED)
            return state_enter(r, ARGUMENTS_TAG_END);
        return match == MATCH_YES ? state_enter(r, ARGUMENTS_NEXT) : match;
    }
}

/* Some templates write nothing for a call that has no arguments. */
static enum match object_read(struct argument_reader *r, struct cursor *cursor, struct buffer *json)
{
    if (!r->value.kind && !cursor_skip_space(cursor))
        return MATCH_MAYBE;
    if (r->value.kind || cursor->text[cursor->at] == '{')
        return value_read(r, cursor, json);
    text_append(json, "{}");
    return MATCH_YES;
}

enum match argument_reader_advance(struct argument_reader *r, struct cursor *cursor,
                                   struct buffer *json)
{
    if (r->state == ARGUMENTS_OBJECT)
        return object_read(r, cursor, json);
    enum match match;
    while ((match = state_read(r, cursor, json)) == MATCH_YES)
        continue;
    if (match == MATCH_MAYBE)
        return match;
    text_append(json, r->count ? "}" : "{}");
    return r->state == ARGUMENTS_NEXT ? MATCH_YES : MATCH_NO;
}
