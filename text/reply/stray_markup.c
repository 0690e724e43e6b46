/* Tries each marker in turn. The byte after one tells markup from a mention of it. */
#include "text/reply/stray_markup.h"

/* Takes the tag, unless a backtick follows it in the content. `tag` may be NULL. */
static enum match tag_take(const struct stray_context *context, struct cursor *cursor,
                           const char *tag)
{
    if (!tag || (cursor->at < cursor->size && cursor->text[cursor->at] != tag[0]))
        return MATCH_NO;
    struct cursor after = *cursor;
    enum match match = cursor_take(&after, tag, strlen(tag));
    if (match != MATCH_YES)
        return match;
    if (after.at == after.size && !after.is_end)
        return MATCH_MAYBE;
    if (context->has_content && after.at < after.size && after.text[after.at] == '`')
        return MATCH_NO;
    *cursor = after;
    return MATCH_YES;
}

static enum match think_take(const struct stray_context *context, struct cursor *cursor,
                             enum stray *stray)
{
    const struct reply_markup *markup = context->style->markup;
    const char *marker = markup->markers[MARKER_THINK];
    if (!marker || markup->markers[MARKER_HEADER])
        return MATCH_NO;
    struct cursor after = *cursor;
    enum match match = cursor_take(&after, marker, strlen(marker));
    if (match == MATCH_YES)
        match = cursor_take(&after, markup->think_label, strlen(markup->think_label));
    if (match != MATCH_YES)
        return match;
    if (after.at == after.size && !after.is_end)
        return MATCH_MAYBE;
    bool is_mention = context->has_content && after.at < after.size &&
                      byte_is_among(after.text[after.at], " `.,");
    *stray = is_mention ? STRAY_MENTION : STRAY_THINK;
    *cursor = after;
    return MATCH_YES;
}

enum match stray_markup_take(const struct stray_context *context, struct cursor *cursor,
                             enum stray *stray)
{
    const struct reply_markup *markup = context->style->markup;
    bool has_tools = context->style->tool_names;
    *stray = STRAY_TAG;
    enum match match = context->mentions_thinking ? MATCH_NO : think_take(context, cursor, stray);
    for (enum marker marker = 0; match == MATCH_NO && marker < MARKERS; marker++) {
        if (marker < MARKER_CALL ? !context->mentions_thinking : marker > MARKER_CALL && has_tools)
            match = tag_take(context, cursor, markup->markers[marker]);
    }
    return match == MATCH_NO && has_tools
               ? tag_take(context, cursor, call_format_last_tag(markup->calls))
               : match;
}
