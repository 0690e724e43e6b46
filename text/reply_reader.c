/* Each state's function takes what it can from the front of the held text, and returns whether it
 * has moved to another state. */
#include "text/reply_reader.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/tool_calls.h"

#define SPACE " \t\r\n"

struct reply_reader reply_reader_new(const struct reply_style *style, uint64_t id_seed,
                                     const troupe_allocator *allocator)
{
    bool is_open = style->reasoning == REASONING_OPEN;
    return (struct reply_reader){
        .style = style,
        .id_seed = id_seed,
        .held.allocator = allocator,
        .state = is_open            ? READER_REASONING
                 : style->reasoning ? READER_START
                                    : READER_ANSWER,
        .drops_space = is_open,
    };
}

/* `to` may be NULL. */
static void held_move(struct reply_reader *r, size_t size, struct buffer *to)
{
    if (to)
        buffer_append(to, r->held.bytes, size);
    memmove(r->held.bytes, r->held.bytes + size, r->held.size - size);
    buffer_truncate(&r->held, r->held.size - size);
}

static bool state_enter(struct reply_reader *r, enum reader_state state, bool drops_space)
{
    r->state = state;
    r->drops_space = drops_space;
    return true;
}

enum match {
    MATCH_NO,
    MATCH_MAYBE,
    MATCH_YES,
};

static enum match match_at(const struct reply_reader *r, size_t at, const char *marker, bool is_end)
{
    size_t size = MIN(strlen(marker), r->held.size - at);
    if (memcmp(r->held.bytes + at, marker, size) != 0)
        return MATCH_NO;
    return size == strlen(marker) ? MATCH_YES : is_end ? MATCH_NO : MATCH_MAYBE;
}

static bool byte_is_space(char byte)
{
    return byte != '\0' && strchr(SPACE, byte);
}

/* Moves out the text before a marker, or before what may become one, but for the space that ends
 * it. Returns where the marker ends, or 0 if it has not come. */
static size_t text_move_until(struct reply_reader *r, const char *marker, bool is_end,
                              struct buffer *to)
{
    size_t at = 0;
    enum match match;
    while ((match = match_at(r, at, marker, is_end)) == MATCH_NO && at < r->held.size)
        at++;
    size_t size = at;
    while (match != MATCH_NO && size > 0 && byte_is_space(r->held.bytes[size - 1]))
        size--;
    held_move(r, size, to);
    return match == MATCH_YES ? at - size + strlen(marker) : 0;
}

static bool start_read(struct reply_reader *r, bool is_end)
{
    const char *marker = r->style->dialect->markers[MARKER_THINK];
    size_t space = strspn(r->held.bytes, SPACE);
    enum match match = match_at(r, space, marker, is_end);
    if (match != MATCH_YES)
        return match == MATCH_NO && state_enter(r, READER_ANSWER, false);
    held_move(r, space + strlen(marker), NULL);
    return state_enter(r, READER_REASONING, true);
}

static bool reasoning_read(struct reply_reader *r, bool is_end, struct reply_parts parts)
{
    size_t end =
        text_move_until(r, r->style->dialect->markers[MARKER_THINK_END], is_end, parts.reasoning);
    held_move(r, end, NULL);
    return end && state_enter(r, READER_ANSWER, true);
}

static bool call_begin(struct reply_reader *r, size_t start)
{
    r->call_start = start;
    r->scan = (struct json_scan){.at = start};
    return state_enter(r, READER_CALL, false);
}

static bool answer_read(struct reply_reader *r, bool is_end)
{
    bool may_be_call = r->style->tool_names && !r->style->dialect->calls->start;
    enum match match =
        may_be_call ? match_at(r, strspn(r->held.bytes, SPACE), "{", is_end) : MATCH_NO;
    return match == MATCH_YES ? call_begin(r, 0)
                              : match == MATCH_NO && state_enter(r, READER_CONTENT, false);
}

static bool content_read(struct reply_reader *r, bool is_end, struct reply_parts parts)
{
    const char *marker = r->style->tool_names ? r->style->dialect->calls->start : NULL;
    if (!marker) {
        held_move(r, r->held.size, parts.content);
        return false;
    }
    size_t end = text_move_until(r, marker, is_end, parts.content);
    return end && call_begin(r, end);
}

static bool call_read(struct reply_reader *r, bool is_end, struct reply_parts parts)
{
    size_t first = r->call_start + strspn(r->held.bytes + r->call_start, SPACE);
    bool is_json =
        first == r->held.size || r->held.bytes[first] == '{' || r->held.bytes[first] == '[';
    bool is_whole = is_json && json_scan_value(&r->scan, r->held.bytes, r->held.size);
    if (is_json && !is_whole && !is_end)
        return false;
    struct call_text text = {r->style, r->held.bytes + first, r->scan.at - first,
                             r->id_seed + r->call_count};
    uint32_t count = is_whole ? tool_calls_read(text, parts.calls) : 0;
    r->call_count += count;
    held_move(r, count ? r->scan.at : r->call_start, count ? NULL : parts.content);
    return state_enter(r, count ? READER_CALLED : READER_CONTENT, count);
}

static bool called_read(struct reply_reader *r, bool is_end)
{
    const char *marker = r->style->dialect->calls->end;
    enum match match = marker ? match_at(r, 0, marker, false) : MATCH_NO;
    if (match == MATCH_MAYBE && !is_end)
        return false;
    if (match != MATCH_NO)
        held_move(r, MIN(strlen(marker), r->held.size), NULL);
    return state_enter(r, READER_CONTENT, true);
}

static bool state_read(struct reply_reader *r, bool is_end, struct reply_parts parts)
{
    if (r->drops_space)
        held_move(r, strspn(r->held.bytes, SPACE), NULL);
    if (r->held.size == 0)
        return false;
    r->drops_space = false;
    switch (r->state) {
    case READER_START:
        return start_read(r, is_end);
    case READER_REASONING:
        return reasoning_read(r, is_end, parts);
    case READER_ANSWER:
        return answer_read(r, is_end);
    case READER_CONTENT:
        return content_read(r, is_end, parts);
    case READER_CALL:
        return call_read(r, is_end, parts);
    default:
        return called_read(r, is_end);
    }
}

static bool has_made_its_call(const struct reply_reader *r)
{
    return r->style->is_single_call && r->call_count > 0;
}

bool reply_reader_advance(struct reply_reader *r, bool is_end, struct reply_parts parts)
{
    parts.content->failed |= r->held.failed;
    while (r->held.size > 0 && !r->held.failed && !has_made_its_call(r) &&
           state_read(r, is_end, parts))
        continue;
    return has_made_its_call(r);
}
