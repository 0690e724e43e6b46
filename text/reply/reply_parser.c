/* A state machine. Each state's function consumes what it can from the front of the unread text,
 * and returns whether it has moved to another state. */
#include "text/reply/reply_parser.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/reply/tool_calls.h"

#define SPACE " \t\r\n"

enum {
    MAX_RESCANS = 8, /* limits re-reading, as a multiple of the reply's length so far */
    MAX_HEADER_BYTES = 128,
};

struct reply_parser reply_parser_new(const struct reply_style *style, uint64_t id_seed,
                                     const troupe_allocator *allocator)
{
    bool is_open = style->reasoning == REASONING_OPEN;
    return (struct reply_parser){
        .style = style,
        .id_seed = id_seed,
        .held.allocator = allocator,
        .state = is_open            ? PARSER_REASONING
                 : style->reasoning ? PARSER_START
                                    : PARSER_ANSWER,
        .drops_space = is_open && !style->is_continued,
        .pending.allocator = allocator,
        .arena.allocator = allocator,
    };
}

void reply_parser_free(struct reply_parser *r)
{
    buffer_free(&r->held);
    buffer_free(&r->pending);
    arena_free(&r->arena);
    r->stops = (struct stop_strings){0};
}

bool reply_parser_set_stops(struct reply_parser *r, struct stop_table table)
{
    return stop_strings_init(&r->stops, table, &r->arena);
}

static const char *unread(const struct reply_parser *r)
{
    return r->held.bytes + r->taken_size;
}

static size_t unread_size(const struct reply_parser *r)
{
    return r->held.size - r->taken_size;
}

void reply_parser_skip_stops(struct reply_parser *r)
{
    r->exempt_end = r->position + unread_size(r);
}

static void front_remove(struct buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    memmove(buffer->bytes, buffer->bytes + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

/* Compacts `held` only when that moves fewer bytes than it drops, which keeps the total time
 * linear. */
static void text_skip(struct reply_parser *r, size_t size)
{
    r->taken_size += size;
    r->position += size;
    r->space_end -= MIN(size, r->space_end);
    if (unread_size(r) <= r->taken_size) {
        front_remove(&r->held, r->taken_size);
        r->taken_size = 0;
    }
}

static void pending_release(struct reply_parser *r, size_t kept_size, struct reply_parts *parts)
{
    size_t size = r->pending.size - kept_size;
    reply_parts_add(parts, (troupe_part){TROUPE_PART_TEXT, r->pending.bytes, .text_size = size});
    front_remove(&r->pending, size);
}

static void content_take(struct reply_parser *r, size_t size, struct reply_parts *parts)
{
    if (size == 0)
        return;
    if (buffer_append(&r->pending, unread(r), size)) {
        size_t exempt_size = r->exempt_end - MIN(r->position, r->exempt_end);
        size_t distance = stop_strings_scan(&r->stops, unread(r), size, exempt_size);
        r->has_stopped = distance != STOP_NOT_FOUND;
        pending_release(r, r->has_stopped ? distance : stop_strings_pending_size(&r->stops), parts);
    }
    text_skip(r, size);
}

/* Returns where the whitespace at `start` ends. It resumes from the last measurement, which was of
 * the same run or ended before it. */
static size_t space_skip(struct reply_parser *r, size_t start)
{
    size_t at = MAX(start, r->space_end);
    r->space_end = at + strspn(unread(r) + at, SPACE);
    return r->space_end;
}

static bool state_enter(struct reply_parser *r, enum parser_state state, bool drops_space)
{
    r->state = state;
    r->space_end = 0;
    r->drops_space = drops_space;
    return true;
}

enum match {
    MATCH_NO,
    MATCH_MAYBE,
    MATCH_YES,
};

static enum match match_at(const struct reply_parser *r, size_t at, const char *marker, bool is_end)
{
    size_t size = MIN(strlen(marker), unread_size(r) - at);
    if (memcmp(unread(r) + at, marker, size) != 0)
        return MATCH_NO;
    return size == strlen(marker) ? MATCH_YES : is_end ? MATCH_NO : MATCH_MAYBE;
}

static bool byte_is_space(char byte)
{
    return byte != '\0' && strchr(SPACE, byte);
}

struct marker_search {
    size_t text_size;  /* bytes before the marker, or a partial one, less trailing whitespace */
    size_t marker_end; /* 0 if the marker has not arrived */
};

static struct marker_search marker_search(struct reply_parser *r, const char *marker, bool is_end)
{
    size_t first = space_skip(r, 0);
    size_t at = first;
    enum match match;
    while ((match = match_at(r, at, marker, is_end)) == MATCH_NO && at < unread_size(r))
        at++;
    size_t size = match != MATCH_NO && at == first ? 0 : at;
    while (match != MATCH_NO && size > 0 && byte_is_space(unread(r)[size - 1]))
        size--;
    return (struct marker_search){size, match == MATCH_YES ? at + strlen(marker) : 0};
}

static bool start_read(struct reply_parser *r, bool is_end)
{
    const struct reply_markup *markup = r->style->markup;
    size_t space = space_skip(r, 0);
    size_t label = space + strlen(markup->markers[MARKER_THINK]);
    enum match match = match_at(r, space, markup->markers[MARKER_THINK], is_end);
    if (match == MATCH_YES)
        match = match_at(r, label, markup->think_label, is_end);
    if (match != MATCH_YES)
        return match == MATCH_NO && state_enter(r, PARSER_ANSWER, false);
    text_skip(r, label + strlen(markup->think_label));
    return state_enter(r, PARSER_REASONING, true);
}

/* Where `text` ends in the first `size` unread bytes, or 0 if they do not have it. */
static size_t text_find_end(const struct reply_parser *r, size_t size, const char *text)
{
    const char *found = memmem(unread(r), size, text, strlen(text));
    return found ? (size_t)(found - unread(r)) + strlen(text) : 0;
}

/* A message on any channel but the answer's is reasoning. A header that the end of the reply cuts
 * short is dropped, and text that is too long for a header is content. */
static bool header_read(struct reply_parser *r, bool is_end)
{
    const char *const *markers = r->style->markup->markers;
    enum match match = MAX(match_at(r, 0, markers[MARKER_THINK], is_end),
                           match_at(r, 0, markers[MARKER_HEADER], is_end));
    if (match != MATCH_YES)
        return match == MATCH_NO && state_enter(r, PARSER_ANSWER, false);
    size_t size = MIN(unread_size(r), MAX_HEADER_BYTES);
    size_t end = text_find_end(r, size, markers[MARKER_HEADER_END]);
    if (!end)
        return size == MAX_HEADER_BYTES && state_enter(r, PARSER_ANSWER, false);
    size_t channel = text_find_end(r, end, markers[MARKER_THINK]);
    bool is_answer = match_at(r, channel, ANSWER_CHANNEL, true) == MATCH_YES;
    text_skip(r, end);
    return state_enter(r, is_answer ? PARSER_ANSWER : PARSER_REASONING, !is_answer);
}

static bool has_headers(const struct reply_parser *r)
{
    return r->style->markup->markers[MARKER_HEADER];
}

static bool reasoning_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    struct marker_search found =
        marker_search(r, r->style->markup->markers[MARKER_THINK_END], is_end);
    reply_parts_add(parts,
                    (troupe_part){TROUPE_PART_REASONING, unread(r), .text_size = found.text_size});
    text_skip(r, found.marker_end ? found.marker_end : found.text_size);
    return found.marker_end && state_enter(r, has_headers(r) ? PARSER_START : PARSER_ANSWER, true);
}

static bool call_begin(struct reply_parser *r, size_t start)
{
    r->call_start = start;
    r->scan = (struct json_scan){.at = start};
    return state_enter(r, PARSER_CALL, false);
}

static bool answer_read(struct reply_parser *r, bool is_end)
{
    bool may_be_call = r->style->tool_names && !r->style->markup->calls->start;
    enum match match = may_be_call ? match_at(r, space_skip(r, 0), "{", is_end) : MATCH_NO;
    return match == MATCH_YES ? call_begin(r, 0)
                              : match == MATCH_NO && state_enter(r, PARSER_CONTENT, false);
}

static bool content_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    const char *marker = r->style->tool_names ? r->style->markup->calls->start : NULL;
    if (!marker) {
        content_take(r, unread_size(r), parts);
        return false;
    }
    struct marker_search found = marker_search(r, marker, is_end);
    content_take(r, found.text_size, parts);
    return found.marker_end && call_begin(r, found.marker_end - found.text_size);
}

/* Text that turned out not to be a call is read again from just after its marker, since a whole
 * call may lie inside it. Nested markers would make that quadratic, so it has a limit. */
static void false_call_take(struct reply_parser *r, struct reply_parts *parts)
{
    r->rescanned_size += r->scan.at - r->call_start;
    bool may_rescan = r->rescanned_size <= MAX_RESCANS * (r->position + r->scan.at);
    content_take(r, may_rescan ? r->call_start : r->scan.at, parts);
}

/* The content before a call comes before it in the parts, so no stop string spans a call. */
static void calls_take(struct reply_parser *r, const struct reply_parts *calls,
                       struct reply_parts *parts)
{
    pending_release(r, 0, parts);
    stop_strings_reset(&r->stops);
    for (size_t i = 0; i < reply_parts_count(calls); i++)
        reply_parts_add(parts, reply_parts_get(calls, i));
    text_skip(r, r->scan.at);
}

static bool call_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    size_t first = space_skip(r, r->call_start);
    bool is_blank = first == unread_size(r);
    bool is_json = !is_blank && (unread(r)[first] == '{' || unread(r)[first] == '[');
    bool is_whole = is_json && json_scan_value(&r->scan, unread(r), unread_size(r));
    if ((is_blank || is_json) && !is_whole && !is_end)
        return false;
    struct call_text text = {r->style, unread(r) + first, r->scan.at - first,
                             r->id_seed + r->call_count};
    struct reply_parts calls = reply_parts_empty(r->held.allocator);
    uint32_t count = is_whole ? tool_calls_read(text, &calls) : 0;
    r->call_count += count;
    if (count)
        calls_take(r, &calls, parts);
    else
        false_call_take(r, parts);
    parts->strings.failed |= reply_parts_has_failed(&calls);
    reply_parts_free(&calls);
    return state_enter(r, count ? PARSER_CALLED : PARSER_CONTENT, count);
}

static bool called_read(struct reply_parser *r, bool is_end)
{
    const char *marker = r->style->markup->calls->end;
    enum match match = marker ? match_at(r, 0, marker, false) : MATCH_NO;
    if (match == MATCH_MAYBE && !is_end)
        return false;
    if (match != MATCH_NO)
        text_skip(r, MIN(strlen(marker), unread_size(r)));
    return state_enter(r, PARSER_CONTENT, true);
}

static bool state_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    if (r->drops_space)
        text_skip(r, space_skip(r, 0));
    if (unread_size(r) == 0)
        return false;
    r->drops_space = false;
    switch (r->state) {
    case PARSER_START:
        return has_headers(r) ? header_read(r, is_end) : start_read(r, is_end);
    case PARSER_REASONING:
        return reasoning_read(r, is_end, parts);
    case PARSER_ANSWER:
        return answer_read(r, is_end);
    case PARSER_CONTENT:
        return content_read(r, is_end, parts);
    case PARSER_CALL:
        return call_read(r, is_end, parts);
    default:
        return called_read(r, is_end);
    }
}

static bool reply_has_ended(const struct reply_parser *r)
{
    return r->has_stopped || (r->style->is_single_call && r->call_count > 0);
}

bool reply_parser_advance(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    while (unread_size(r) > 0 && !r->held.failed && !reply_has_ended(r) &&
           state_read(r, is_end, parts))
        continue;
    if (!r->has_stopped && (is_end || reply_has_ended(r)))
        pending_release(r, 0, parts);
    parts->strings.failed |= r->held.failed || r->pending.failed;
    return reply_has_ended(r);
}
