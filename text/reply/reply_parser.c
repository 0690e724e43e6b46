/* A state machine. Each state's function consumes what it can from the front of the unread text,
 * and returns whether it has moved to another state. */
#include "text/reply/reply_parser.h"

#include <string.h>

#include "runtime/integer.h"

#define REPLACEMENT "\uFFFD"

enum {
    MAX_RESCANS = 8, /* limits re-reading, as a multiple of the reply's length so far */
    MAX_HEADER_BYTES = 256,
};

struct reply_parser reply_parser_new(const struct reply_style *style, uint64_t id_seed,
                                     const troupe_allocator *allocator)
{
    bool is_open = style->reasoning == REASONING_OPEN;
    return (struct reply_parser){
        .style = style,
        .held.allocator = allocator,
        .state = is_open            ? PARSER_REASONING
                 : style->reasoning ? PARSER_START
                                    : PARSER_ANSWER,
        .drops_space = is_open && !style->is_continued,
        .calls = call_reader_new(style, id_seed, allocator),
        .strays = {style, .has_content = style->is_continued},
        .pending.allocator = allocator,
        .arena.allocator = allocator,
    };
}

void reply_parser_free(struct reply_parser *r)
{
    buffer_free(&r->held);
    buffer_free(&r->pending);
    call_reader_free(&r->calls);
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

static void content_add(struct reply_parser *r, const char *text, size_t size,
                        struct reply_parts *parts)
{
    if (r->has_stopped || !buffer_append(&r->pending, text, size))
        return;
    size_t exempt_size = r->exempt_end - MIN(r->position, r->exempt_end);
    size_t distance = stop_strings_scan(&r->stops, text, size, exempt_size);
    r->has_stopped = distance != STOP_NOT_FOUND;
    pending_release(r, r->has_stopped ? distance : stop_strings_pending_size(&r->stops), parts);
}

static void content_take(struct reply_parser *r, size_t size, struct reply_parts *parts)
{
    if (size == 0)
        return;
    if (r->separator && r->strays.has_content)
        content_add(r, &r->separator, 1, parts);
    content_add(r, unread(r), size, parts);
    r->separator = 0;
    r->strays.has_content = true;
    text_skip(r, size);
}

static void separator_keep(struct reply_parser *r, char space)
{
    r->separator = space == '\n' || r->separator == '\n' ? '\n' : ' ';
}

/* Skips markup that interrupts the content, with any whitespace on each side of it. */
static void markup_skip(struct reply_parser *r, size_t size)
{
    size_t start = 0;
    for (; start < size && byte_is_space(unread(r)[start]); start++)
        separator_keep(r, unread(r)[start]);
    for (size_t end = size; end > start && byte_is_space(unread(r)[end - 1]); end--)
        separator_keep(r, unread(r)[end - 1]);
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

static enum match match_at(const struct reply_parser *r, size_t at, const char *marker, bool is_end)
{
    size_t size = MIN(strlen(marker), unread_size(r) - at);
    if (memcmp(unread(r) + at, marker, size) != 0)
        return MATCH_NO;
    return size == strlen(marker) ? MATCH_YES : is_end ? MATCH_NO : MATCH_MAYBE;
}

struct marker_search {
    size_t text_size;   /* bytes before the marker, or a partial one, less trailing whitespace */
    size_t marker_end;  /* 0 if no marker has arrived */
    bool is_call_start; /* which of the two markers it is */
    bool is_stray;      /* it is neither of them, but `stray` */
    enum stray stray;
};

/* At the end of the reply, the start of a marker is text, unless the reply was cut there or that
 * start is a whole tag. */
static enum match marker_match(const struct reply_parser *r, size_t at, const char *marker,
                               bool is_end)
{
    enum match match = marker ? match_at(r, at, marker, false) : MATCH_NO;
    size_t size = unread_size(r) - at;
    if (match != MATCH_MAYBE || !is_end)
        return match;
    return (r->is_cut_short && size > 1) || memchr(marker, '>', size) ? MATCH_MAYBE : MATCH_NO;
}

/* Without tools, the text may be about any marker, so markup counts only before the content. */
static bool seeks_strays(const struct reply_parser *r)
{
    const char *const *markers = r->style->markup->markers;
    return r->state == PARSER_CONTENT && !r->style->has_form &&
           (r->style->tool_names ||
            (!r->strays.has_content && markers[MARKER_THINK] && !markers[MARKER_HEADER]));
}

static enum match stray_match(const struct reply_parser *r, size_t at, bool follows_text,
                              bool is_end, struct marker_search *found)
{
    struct stray_context context = r->strays;
    context.has_content |= follows_text;
    struct cursor cursor = {unread(r), unread_size(r), at, is_end};
    enum match match = stray_markup_take(&context, &cursor, &found->stray);
    found->is_stray = match == MATCH_YES;
    found->marker_end = found->is_stray ? cursor.at : 0;
    bool is_text = match == MATCH_MAYBE && is_end && !(r->is_cut_short && cursor.size - at > 1);
    return is_text ? MATCH_NO : match;
}

/* Finds the first of two markers, either of which may be NULL, or any stray markup before them. */
static struct marker_search marker_search(struct reply_parser *r, const char *end,
                                          const char *call_start, bool is_end)
{
    struct marker_search found = {0};
    bool has_strays = seeks_strays(r);
    size_t first = space_skip(r, 0);
    size_t at = first;
    enum match match;
    for (;; at++) {
        enum match call = marker_match(r, at, call_start, is_end);
        match = marker_match(r, at, end, is_end);
        found.is_call_start = call == MATCH_YES;
        match = MAX(match, call);
        const char *marker = found.is_call_start ? call_start : end;
        if (marker && match == MATCH_YES)
            found.marker_end = at + strlen(marker);
        if (match == MATCH_NO && has_strays && (r->style->tool_names || at == first))
            match = stray_match(r, at, at > first, is_end, &found);
        if (match != MATCH_NO || at == unread_size(r))
            break;
    }
    found.text_size = match != MATCH_NO && at == first ? 0 : at;
    while (match != MATCH_NO && found.text_size && byte_is_space(unread(r)[found.text_size - 1]))
        found.text_size--;
    return found;
}

static bool start_read(struct reply_parser *r, bool is_end)
{
    const struct reply_markup *markup = r->style->markup;
    size_t space = space_skip(r, 0);
    size_t label = space + strlen(markup->markers[MARKER_THINK]);
    enum match match = marker_match(r, space, markup->markers[MARKER_THINK], is_end);
    if (match == MATCH_YES)
        match = match_at(r, label, markup->think_label, false);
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

/* Starts on a call, if the header that ends at `end` has a tool for its recipient. */
static bool recipient_read(struct reply_parser *r, size_t end)
{
    size_t name = r->style->tool_names ? text_find_end(r, end, CALL_RECIPIENT) : 0;
    if (!name || r->style->markup->calls->layout != CALL_NAMED)
        return false;
    call_reader_begin_named(&r->calls, unread(r) + name, strcspn(unread(r) + name, SPACE "<"));
    r->call_start = 0;
    return true;
}

/* A message with no recipient is content if it is on the answer's channel, or announces calls. Any
 * other is reasoning. A header that the end of the reply cuts short is dropped, and text that is
 * too long for a header is content. */
static bool header_read(struct reply_parser *r, bool is_end)
{
    const char *const *markers = r->style->markup->markers;
    enum match match = MAX(marker_match(r, 0, markers[MARKER_THINK], is_end),
                           marker_match(r, 0, markers[MARKER_HEADER], is_end));
    match = MAX(match, match_at(r, space_skip(r, 0), CALL_RECIPIENT, is_end));
    if (match != MATCH_YES)
        return match == MATCH_NO && state_enter(r, PARSER_ANSWER, false);
    size_t size = MIN(unread_size(r), MAX_HEADER_BYTES);
    size_t end = text_find_end(r, size, markers[MARKER_HEADER_END]);
    if (!end)
        return size == MAX_HEADER_BYTES && state_enter(r, PARSER_ANSWER, false);
    size_t channel = text_find_end(r, end, markers[MARKER_THINK]);
    bool is_preamble = r->style->tool_names && !text_find_end(r, end, "to=") &&
                       match_at(r, channel, "commentary", true) == MATCH_YES;
    bool is_answer = is_preamble || match_at(r, channel, ANSWER_CHANNEL, true) == MATCH_YES;
    bool is_call = recipient_read(r, end);
    text_skip(r, end);
    if (is_call)
        return state_enter(r, PARSER_CALLS, false);
    return state_enter(r, is_answer ? PARSER_ANSWER : PARSER_REASONING, !is_answer);
}

static bool has_headers(const struct reply_parser *r)
{
    return r->style->markup->markers[MARKER_HEADER];
}

/* NULL if calls are not looked for, or have no marker. */
static const char *call_marker(const struct reply_parser *r)
{
    return r->style->tool_names ? r->style->markup->calls->start : NULL;
}

static bool calls_begin(struct reply_parser *r, size_t start, enum parser_state state)
{
    r->call_start = start;
    call_reader_begin(&r->calls, start, state == PARSER_DRAFT);
    return state_enter(r, state, false);
}

/* Text that turned out not to be calls is read again from just after its marker, since a whole call
 * may lie inside it. Nested markers would make that quadratic, so it has a limit. */
static bool may_rescan(const struct reply_parser *r, size_t read_size)
{
    return r->rescanned_size <= MAX_RESCANS * (r->position + read_size);
}

/* The parts keep the reply's order, so no stop string spans a call or a block of reasoning. */
static void content_end(struct reply_parser *r, struct reply_parts *parts)
{
    pending_release(r, 0, parts);
    stop_strings_reset(&r->stops);
}

static void reasoning_take(struct reply_parser *r, size_t size, struct reply_parts *parts)
{
    if (size > 0)
        content_end(r, parts);
    reply_parts_add(parts, (troupe_part){TROUPE_PART_REASONING, unread(r), .text_size = size});
    text_skip(r, size);
}

static bool reasoning_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    struct marker_search found = marker_search(r, r->style->markup->markers[MARKER_THINK_END],
                                               r->ignores_drafts ? NULL : call_marker(r), is_end);
    reasoning_take(r, found.text_size, parts);
    if (!found.marker_end)
        return false;
    if (found.is_call_start)
        return calls_begin(r, found.marker_end - found.text_size, PARSER_DRAFT);
    text_skip(r, found.marker_end - found.text_size);
    if (r->is_later_block)
        return state_enter(r, PARSER_CONTENT, true);
    return state_enter(r, has_headers(r) ? PARSER_START : PARSER_ANSWER, true);
}

static void calls_take(struct reply_parser *r, size_t count, struct reply_parts *parts)
{
    if (count > 0)
        content_end(r, parts);
    for (size_t i = 0; i < count; i++)
        reply_parts_add(parts, reply_parts_get(&r->calls.parts, i));
    reply_parts_truncate(&r->calls.parts, 0);
}

static bool draft_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    enum match match = call_reader_advance(&r->calls, unread(r), unread_size(r), is_end);
    size_t size = r->calls.run.at;
    if (match == MATCH_MAYBE && !is_end)
        return false;
    if (match == MATCH_YES &&
        !text_find_end(r, size, r->style->markup->markers[MARKER_THINK_END])) {
        size_t count = reply_parts_count(&r->calls.parts);
        calls_take(r, r->style->is_single_call ? MIN(count, 2) : count, parts);
        r->has_ended = true;
        return state_enter(r, PARSER_CONTENT, true);
    }
    r->rescanned_size += size - r->call_start;
    r->ignores_drafts = !may_rescan(r, size);
    reasoning_take(r, r->call_start, parts);
    return state_enter(r, PARSER_REASONING, false);
}

/* Calls with no marker come only at the start of the answer. So do any calls, if the answer must
 * otherwise have a form. */
static bool answer_read(struct reply_parser *r, bool is_end)
{
    const char *marker = call_marker(r);
    if (!r->style->tool_names || (marker && !r->style->has_form))
        return state_enter(r, PARSER_CONTENT, false);
    size_t space = space_skip(r, 0);
    const char *opening = r->style->markup->calls->before_first[0] == '[' ? "[" : "{";
    enum match match = marker_match(r, space, marker ? marker : opening, is_end);
    if (match != MATCH_YES)
        return match == MATCH_NO && state_enter(r, PARSER_CONTENT, false);
    return calls_begin(r, marker ? space + strlen(marker) : 0, PARSER_CALLS);
}

/* `size` is that of the markup, with any whitespace before it. */
static bool stray_read(struct reply_parser *r, enum stray stray, size_t size,
                       struct reply_parts *parts)
{
    if (stray == STRAY_MENTION) {
        r->strays.mentions_thinking = true;
        content_take(r, size, parts);
        return true;
    }
    markup_skip(r, size);
    r->is_later_block = stray == STRAY_THINK;
    return state_enter(r, r->is_later_block ? PARSER_REASONING : PARSER_CONTENT, true);
}

static bool content_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    bool is_free = !r->style->has_form;
    const char *end =
        is_free && has_headers(r) ? r->style->markup->markers[MARKER_THINK_END] : NULL;
    const char *start = is_free || r->calls.run.count > 0 ? call_marker(r) : NULL;
    if (!end && !start && !seeks_strays(r)) {
        content_take(r, unread_size(r), parts);
        return false;
    }
    struct marker_search found = marker_search(r, end, start, is_end);
    content_take(r, found.text_size, parts);
    if (!found.marker_end)
        return false;
    if (found.is_stray)
        return stray_read(r, found.stray, found.marker_end - found.text_size, parts);
    if (found.is_call_start)
        return calls_begin(r, found.marker_end - found.text_size, PARSER_CALLS);
    text_skip(r, found.marker_end - found.text_size);
    return state_enter(r, PARSER_START, true);
}

/* If the reply ends before a name, the text after a marker is dropped, but an answer that has no
 * marker is content, unless it was cut short on the way to a tool's name. */
static bool calls_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    const struct call_run *run = &r->calls.run;
    enum match match = call_reader_advance(&r->calls, unread(r), unread_size(r), is_end);
    bool is_unproven = is_end && run->count == 0 && !call_marker(r) &&
                       !(r->is_cut_short && call_reader_is_near_name(&r->calls));
    if (match == MATCH_NO || is_unproven) {
        r->rescanned_size += run->at - r->call_start;
        content_take(r, may_rescan(r, run->at) ? r->call_start : run->at, parts);
        return state_enter(r, PARSER_CONTENT, false);
    }
    calls_take(r, reply_parts_count(&r->calls.parts), parts);
    if (match == MATCH_MAYBE)
        return false;
    r->has_ended = run->has_ended_turn || (r->style->is_single_call && run->count > 0);
    markup_skip(r, run->at);
    return state_enter(r, PARSER_CONTENT, true);
}

static bool state_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    if (r->drops_space)
        (r->state == PARSER_CONTENT ? markup_skip : text_skip)(r, space_skip(r, 0));
    if (unread_size(r) == 0 && r->state != PARSER_CALLS)
        return false;
    r->drops_space = false;
    switch (r->state) {
    case PARSER_START:
        return has_headers(r) ? header_read(r, is_end) : start_read(r, is_end);
    case PARSER_REASONING:
        return reasoning_read(r, is_end, parts);
    case PARSER_DRAFT:
        return draft_read(r, is_end, parts);
    case PARSER_ANSWER:
        return answer_read(r, is_end);
    case PARSER_CONTENT:
        return content_read(r, is_end, parts);
    default:
        return calls_read(r, is_end, parts);
    }
}

static bool reply_has_ended(const struct reply_parser *r)
{
    return r->has_stopped || r->has_ended;
}

static void text_read(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    while (r->held.bytes && !r->held.failed && !reply_has_ended(r) && state_read(r, is_end, parts))
        continue;
}

/* A reply that is cut inside a character ends in U+FFFD. Inside markup, that would read as a
 * mismatch and not as a cut, so it is dropped there. */
static void cut_character_drop(struct reply_parser *r, struct reply_parts *parts)
{
    size_t size = strlen(REPLACEMENT);
    size_t count = 0;
    for (; r->position + unread_size(r) >= r->seen_end + size &&
           memcmp(r->held.bytes + r->held.size - size, REPLACEMENT, size) == 0;
         count++)
        buffer_truncate(&r->held, r->held.size - size);
    if (count == 0)
        return;
    text_read(r, false, parts);
    bool is_in_markup = r->state == PARSER_CALLS || !text_is_blank(unread(r));
    for (; !is_in_markup && count > 0; count--)
        buffer_append(&r->held, REPLACEMENT, size);
}

bool reply_parser_advance(struct reply_parser *r, bool is_end, struct reply_parts *parts)
{
    if (is_end && r->is_cut_short)
        cut_character_drop(r, parts);
    text_read(r, is_end, parts);
    r->seen_end = r->position + unread_size(r);
    if (!r->has_stopped && (is_end || reply_has_ended(r)))
        pending_release(r, 0, parts);
    parts->strings.failed |=
        r->held.failed || r->pending.failed || reply_parts_has_failed(&r->calls.parts);
    return reply_has_ended(r);
}
