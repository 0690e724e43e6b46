/* A text is a row of segments, each a match of the pattern or a gap between two matches. A word is
 * one segment, or several that the split's behavior joins. */
#include "text/tokenizer/splitter.h"

struct segment {
    size_t end;
    bool is_delimiter;
};

/* The segment at `at`, which must be before the text's end. */
static bool segment_peek(struct splitter *splitter, struct segment *segment, struct error *error)
{
    size_t *match = splitter->match;
    if (match[1] <= splitter->at && !regex_find(&splitter->split->regex, splitter->search,
                                                splitter->text, splitter->at, match, error))
        return false;
    bool is_match = match[0] == splitter->at;
    *segment = (struct segment){match[is_match], is_match != splitter->split->is_inverted};
    return true;
}

static bool segments_join(enum split_behavior behavior, struct segment left, struct segment right)
{
    if (left.is_delimiter == right.is_delimiter)
        return behavior == SPLIT_CONTIGUOUS;
    return behavior == (left.is_delimiter ? SPLIT_MERGED_WITH_NEXT : SPLIT_MERGED_WITH_PREVIOUS);
}

bool splitter_next(struct splitter *splitter, struct piece *word, struct error *error)
{
    enum split_behavior behavior = splitter->split->behavior;
    size_t start = splitter->at;
    struct segment last = {0};
    while (splitter->at < splitter->text.size) {
        struct segment next;
        if (!segment_peek(splitter, &next, error))
            return false;
        if (splitter->at > start && !segments_join(behavior, last, next))
            break;
        splitter->at = next.end;
        last = next;
        if (behavior == SPLIT_REMOVED && next.is_delimiter)
            start = next.end;
    }
    *word = piece_slice(splitter->text, start, splitter->at);
    return true;
}
