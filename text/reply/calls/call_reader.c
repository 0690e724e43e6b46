/* A state machine. Each state's function returns MATCH_YES once it has made progress, and MATCH_NO
 * at text that is not well formed. */
#include "text/reply/calls/call_reader.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/integer.h"
#include "runtime/json_text.h"

enum {
    ID_SIZE = 9, /* letters and digits, as Mistral's templates require */
    MAX_MODEL_ID_BYTES = 64,
    MAX_UNKNOWN_NAME_BYTES = 128,
};

struct call_reader call_reader_new(const struct reply_style *style, uint64_t id_seed,
                                   const troupe_allocator *allocator)
{
    const struct call_format *format = style->markup->calls;
    return (struct call_reader){
        .style = style,
        .id_seed = id_seed,
        .parts = reply_parts_empty(allocator),
        .arguments = argument_reader_new(format, allocator),
        .value = value_reader_new(format, allocator),
        .json.allocator = allocator,
        .member.allocator = allocator,
    };
}

void call_reader_free(struct call_reader *r)
{
    reply_parts_free(&r->parts);
    argument_reader_free(&r->arguments);
    value_reader_free(&r->value);
    buffer_free(&r->json);
    buffer_free(&r->member);
}

static const struct call_format *format_of(const struct call_reader *r)
{
    return r->style->markup->calls;
}

static enum match state_enter(struct call_reader *r, enum call_state state)
{
    r->run.state = state;
    return MATCH_YES;
}

static void arguments_flush(struct call_reader *r)
{
    if (!r->run.is_named)
        return;
    reply_parts_add(&r->parts,
                    (troupe_part){TROUPE_PART_ARGUMENTS, r->json.bytes, .text_size = r->json.size});
    buffer_truncate(&r->json, 0);
}

/* Ends the open call, if it has a name. */
static enum match call_close(struct call_reader *r)
{
    if (!r->run.has_arguments)
        buffer_append(&r->json, "{}", 2);
    arguments_flush(r);
    buffer_truncate(&r->json, 0);
    r->run.is_named = r->run.has_arguments = false;
    bool is_last = r->style->is_single_call && !r->run.is_draft;
    return state_enter(r, is_last ? CALLS_DONE : CALLS_AFTER);
}

/* ---- Names ---- */

/* The index of the tool whose name is these bytes, or starts with them, or else the tool count. */
static size_t tool_find(const struct reply_style *style, const char *name, size_t size,
                        bool is_whole)
{
    size_t i = 0;
    for (; i < style->tool_count; i++) {
        size_t tool_size = strlen(style->tool_names[i]);
        if ((is_whole ? tool_size == size : tool_size >= size) &&
            memcmp(style->tool_names[i], name, size) == 0)
            break;
    }
    return i;
}

/* Without a marker in the answer, only a known tool's name shows that the text is a call. */
static bool needs_known_name(const struct call_reader *r)
{
    return r->run.is_draft || !format_of(r)->start;
}

static bool name_accept(struct call_reader *r, const char *name, size_t size)
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const struct reply_style *style = r->style;
    size_t tool = tool_find(style, name, size, true);
    bool is_known = tool < style->tool_count;
    if (size == 0 || (!is_known && needs_known_name(r)))
        return false;
    char id[ID_SIZE + 1] = {0};
    uint64_t bits = XXH64(&r->id_seed, sizeof r->id_seed, 0);
    for (int i = 0; i < ID_SIZE; i++, bits /= sizeof digits - 1)
        id[i] = digits[bits % (sizeof digits - 1)];
    reply_parts_add(&r->parts, (troupe_part){TROUPE_PART_CALL, name, size, id});
    r->id_seed++;
    r->run.count++;
    r->run.is_named = true;
    argument_reader_begin(
        &r->arguments, is_known && style->tool_properties ? &style->tool_properties[tool] : NULL);
    return true;
}

/* If name_end is blank, the name ends where arguments start or the call ends. */
static enum match name_end_take(const struct call_format *format, struct cursor *cursor)
{
    if (!text_is_blank(format->name_end))
        return cursor_take_markup(cursor, format->name_end);
    const char *const sequels[] = {format->key_start ? format->key_start : "{", format->between,
                                   format->after_last};
    enum match match = MATCH_NO;
    for (size_t i = 0; i < COUNT_OF(sequels); i++) {
        struct cursor after = *cursor;
        enum match one =
            text_is_blank(sequels[i]) ? MATCH_NO : cursor_take_markup(&after, sequels[i]);
        match = MAX(match, one);
    }
    return match;
}

static enum match head_end_take(const struct call_format *format, struct cursor *cursor)
{
    struct cursor after = *cursor;
    enum match match = format->id_start ? cursor_take_markup(&after, format->id_start) : MATCH_NO;
    if (match == MATCH_YES) {
        size_t limit = MIN(after.size, after.at + MAX_MODEL_ID_BYTES);
        while (after.at < limit && byte_is_alphanumeric(after.text[after.at]))
            after.at++;
        match = name_end_take(format, &after);
    }
    if (match == MATCH_YES)
        *cursor = after;
    return match == MATCH_NO ? name_end_take(format, cursor) : match;
}

static bool name_may_start_with(const struct call_reader *r, const char *name, size_t size)
{
    char last = name[size - 1];
    bool is_plain = byte_is_alphanumeric(last) || byte_is_among(last, "_-.");
    return (is_plain && size <= MAX_UNKNOWN_NAME_BYTES && !needs_known_name(r)) ||
           tool_find(r->style, name, size, false) < r->style->tool_count;
}

static enum match name_read(struct call_reader *r, struct cursor *cursor)
{
    const char *name = cursor->text + r->run.item_start;
    size_t size = cursor->at - r->run.item_start;
    enum match match = head_end_take(format_of(r), cursor);
    if (match == MATCH_YES)
        return name_accept(r, name, size) ? state_enter(r, CALLS_ARGUMENTS) : MATCH_NO;
    if (match == MATCH_MAYBE || !name_may_start_with(r, name, size + 1))
        return match;
    cursor->at++;
    return MATCH_YES;
}

static enum match call_open(struct call_reader *r, struct cursor *cursor)
{
    if (!cursor_skip_space(cursor))
        return MATCH_MAYBE;
    r->run.item_start = cursor->at;
    if (format_of(r)->layout != CALL_OBJECT)
        return state_enter(r, CALLS_NAME);
    return cursor_take(cursor, "{", 1) == MATCH_YES ? state_enter(r, CALLS_MEMBER) : MATCH_NO;
}

static enum match arguments_read(struct call_reader *r, struct cursor *cursor)
{
    enum match match = argument_reader_advance(&r->arguments, cursor, &r->json);
    r->run.has_arguments = match != MATCH_MAYBE;
    if (match != MATCH_YES)
        return match;
    return format_of(r)->layout == CALL_OBJECT ? state_enter(r, CALLS_MEMBER) : call_close(r);
}

/* ---- A call that is a JSON object ---- */

static enum match member_value_begin(struct call_reader *r, enum call_state state)
{
    value_reader_reset(&r->value);
    buffer_truncate(&r->member, 0);
    return state_enter(r, state);
}

static enum match member_open(struct call_reader *r, struct cursor *cursor)
{
    if (!cursor_skip_space(cursor))
        return MATCH_MAYBE;
    if (cursor_take(cursor, ",", 1) == MATCH_YES)
        return MATCH_YES;
    if (cursor_take(cursor, "}", 1) == MATCH_YES)
        return r->run.is_named ? call_close(r) : MATCH_NO;
    return byte_is_among(cursor->text[cursor->at], "\"'") ? member_value_begin(r, CALLS_MEMBER_KEY)
                                                          : MATCH_NO;
}

static bool key_is(const struct buffer *key, const char *name)
{
    return key->size == strlen(name) + 2 && memcmp(key->bytes + 1, name, key->size - 2) == 0;
}

/* Models confuse "arguments" with "parameters". */
static enum match member_key_read(struct call_reader *r, struct cursor *cursor)
{
    const struct buffer *key = &r->member;
    enum match match = value_reader_advance(&r->value, cursor, &r->member);
    if (match != MATCH_YES)
        return match;
    bool is_name = key_is(key, format_of(r)->name_key);
    bool is_arguments = key_is(key, format_of(r)->arguments_key) || key_is(key, "arguments") ||
                        key_is(key, "parameters");
    r->run.member = is_name && !r->run.is_named             ? MEMBER_NAME
                    : is_arguments && !r->run.has_arguments ? MEMBER_ARGUMENTS
                                                            : MEMBER_OTHER;
    r->run.has_other_first |= !is_name && !r->run.is_named;
    /* A mask knows a draft only by a name that comes first. */
    const char *id_key = format_of(r)->id_key;
    if (r->run.is_draft && !r->run.is_named && !is_name && !(id_key && key_is(key, id_key)))
        return MATCH_NO;
    return state_enter(r, CALLS_MEMBER_COLON);
}

static enum match member_start_read(struct call_reader *r, struct cursor *cursor)
{
    if (!cursor_skip_space(cursor))
        return MATCH_MAYBE;
    if (r->run.state == CALLS_MEMBER_COLON)
        return cursor_take(cursor, ":", 1) ? state_enter(r, CALLS_MEMBER_START) : MATCH_NO;
    if (r->run.member != MEMBER_ARGUMENTS || cursor->text[cursor->at] != '{')
        return member_value_begin(r, CALLS_MEMBER_VALUE);
    argument_reader_begin(&r->arguments, NULL);
    return state_enter(r, CALLS_ARGUMENTS);
}

/* Some models put the arguments' JSON in a string. */
static void arguments_string_read(struct call_reader *r, const json_t *string)
{
    struct cursor text = {json_string_value(string), .size = json_string_length(string)};
    if (!cursor_skip_space(&text) || text.text[text.at] != '{')
        return;
    value_reader_reset(&r->value);
    if (value_reader_advance(&r->value, &text, &r->json) != MATCH_YES)
        value_reader_close(&r->value, &r->json);
    r->run.has_arguments = true;
}

static enum match member_value_read(struct call_reader *r, struct cursor *cursor)
{
    enum match match = value_reader_advance(&r->value, cursor, &r->member);
    if (match != MATCH_YES || r->member.failed)
        return match == MATCH_YES ? MATCH_MAYBE : match;
    if (r->run.member == MEMBER_OTHER || r->value.kind != KIND_STRING)
        return state_enter(r, CALLS_MEMBER);
    json_t *string =
        json_text_parse(r->member.bytes, r->member.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    r->member.failed |= !string;
    bool is_read = string != NULL;
    if (is_read && r->run.member == MEMBER_ARGUMENTS)
        arguments_string_read(r, string);
    else if (is_read)
        is_read = name_accept(r, json_string_value(string), strlen(json_string_value(string)));
    json_decref(string);
    return is_read ? state_enter(r, CALLS_MEMBER) : MATCH_NO;
}

/* ---- The markup around calls ---- */

/* Models leave out the list around a JSON object. */
static enum match first_read(struct call_reader *r, struct cursor *cursor)
{
    if (!cursor_skip_space(cursor))
        return MATCH_MAYBE;
    const struct call_format *format = format_of(r);
    enum match match = cursor_take_markup(cursor, format->before_first);
    bool is_optional = format->layout == CALL_OBJECT && format->start;
    return match == MATCH_YES || (match == MATCH_NO && is_optional) ? state_enter(r, CALLS_OPEN)
                                                                    : match;
}

/* One of `between` and `after_last` often starts with the other, so the longer match wins. */
static enum match after_read(struct call_reader *r, struct cursor *cursor)
{
    const struct call_format *format = format_of(r);
    if (!cursor_skip_space(cursor))
        return cursor->is_end ? state_enter(r, CALLS_LAST) : MATCH_MAYBE;
    struct cursor next = *cursor;
    struct cursor last = *cursor;
    enum match has_next = format->between ? cursor_take_markup(&next, format->between) : MATCH_NO;
    enum match is_last = cursor_take_markup(&last, format->after_last);
    if (!cursor->is_end && (has_next == MATCH_MAYBE || is_last == MATCH_MAYBE))
        return MATCH_MAYBE;
    if (text_is_blank(format->between) && cursor->text[cursor->at] != '{')
        has_next = MATCH_NO;
    if (has_next == MATCH_YES && (is_last != MATCH_YES || next.at >= last.at)) {
        *cursor = next;
        return state_enter(r, CALLS_OPEN);
    }
    bool is_cut = is_last == MATCH_MAYBE || (has_next == MATCH_MAYBE && next.at >= last.at);
    if (is_cut || is_last == MATCH_YES) {
        cursor->at = is_cut ? cursor->size : last.at;
        return state_enter(r, CALLS_LAST);
    }
    r->run.item_start = cursor->at;
    return r->run.is_draft ? MATCH_NO : state_enter(r, CALLS_STRAY);
}

/* Stray text before the last tag of after_last is dropped. If more calls or the end come first, the
 * model has left that tag out, and the text is content unless it is the rest of a broken call. */
static enum match stray_read(struct call_reader *r, struct cursor *cursor)
{
    const char *start = format_of(r)->start;
    const char *tag = call_format_last_tag(format_of(r));
    for (; cursor->at < cursor->size; cursor->at++) {
        enum match has_tag = tag ? cursor_take(cursor, tag, strlen(tag)) : MATCH_NO;
        if (has_tag == MATCH_YES)
            return state_enter(r, CALLS_LAST);
        struct cursor next = *cursor;
        enum match has_start = start ? cursor_take(&next, start, strlen(start)) : MATCH_NO;
        if (has_start == MATCH_YES)
            break;
        if (!cursor->is_end && (has_tag == MATCH_MAYBE || has_start == MATCH_MAYBE))
            return MATCH_MAYBE;
    }
    if (cursor->at == cursor->size && !cursor->is_end)
        return MATCH_MAYBE;
    cursor->at = r->run.is_broken ? cursor->at : r->run.item_start;
    return state_enter(r, CALLS_DONE);
}

static enum match last_read(struct call_reader *r, struct cursor *cursor)
{
    const char *turn_end = format_of(r)->turn_end;
    if (!cursor_skip_space(cursor))
        return cursor->is_end ? state_enter(r, CALLS_DONE) : MATCH_MAYBE;
    enum match match = turn_end ? cursor_take(cursor, turn_end, strlen(turn_end)) : MATCH_NO;
    if (match == MATCH_MAYBE || (match == MATCH_NO && r->run.is_draft))
        return match;
    r->run.has_ended_turn = match == MATCH_YES;
    return state_enter(r, CALLS_DONE);
}

static enum match state_read(struct call_reader *r, struct cursor *cursor)
{
    switch (r->run.state) {
    case CALLS_FIRST:
        return first_read(r, cursor);
    case CALLS_OPEN:
        return call_open(r, cursor);
    case CALLS_NAME:
        return name_read(r, cursor);
    case CALLS_ARGUMENTS:
        return arguments_read(r, cursor);
    case CALLS_MEMBER:
        return member_open(r, cursor);
    case CALLS_MEMBER_KEY:
        return member_key_read(r, cursor);
    case CALLS_MEMBER_COLON:
    case CALLS_MEMBER_START:
        return member_start_read(r, cursor);
    case CALLS_MEMBER_VALUE:
        return member_value_read(r, cursor);
    case CALLS_AFTER:
        return after_read(r, cursor);
    case CALLS_STRAY:
        return stray_read(r, cursor);
    default:
        return last_read(r, cursor);
    }
}

/* A name that has been sent cannot be taken back, so its call is closed and the rest is dropped. */
static enum match run_break(struct call_reader *r)
{
    if (r->run.count == 0 || r->run.is_draft)
        return MATCH_NO;
    r->run.is_broken = true;
    call_close(r);
    return r->run.state == CALLS_DONE ? MATCH_YES : state_enter(r, CALLS_STRAY);
}

void call_reader_begin(struct call_reader *r, size_t at, bool is_draft)
{
    r->run = (struct call_run){.at = at, .is_draft = is_draft};
    reply_parts_truncate(&r->parts, 0);
    buffer_truncate(&r->json, 0);
}

void call_reader_begin_named(struct call_reader *r, const char *name, size_t name_size)
{
    call_reader_begin(r, 0, false);
    state_enter(r, name_accept(r, name, name_size) ? CALLS_ARGUMENTS : CALLS_DONE);
}

enum match call_reader_advance(struct call_reader *r, const char *text, size_t size, bool is_end)
{
    struct cursor cursor = {text, size, r->run.at, is_end};
    enum match match = MATCH_YES;
    while (match == MATCH_YES && r->run.state != CALLS_DONE) {
        match = state_read(r, &cursor);
        match = match == MATCH_NO ? run_break(r) : match;
    }
    r->run.at = cursor.at;
    arguments_flush(r);
    r->parts.strings.failed |= r->json.failed || r->member.failed;
    return match;
}

bool call_reader_is_near_name(const struct call_reader *r)
{
    if (r->run.has_other_first)
        return false;
    if (r->member.size == 0 ||
        (r->run.state != CALLS_MEMBER_KEY && r->run.state != CALLS_MEMBER_VALUE))
        return true;
    const char *text = r->member.bytes + 1; /* after the quote */
    size_t size = r->member.size - 1;
    return r->run.state == CALLS_MEMBER_KEY
               ? strncmp(format_of(r)->name_key, text, size) == 0
               : tool_find(r->style, text, size, false) < r->style->tool_count;
}
