/* Splits strings. The pieces are slices of the string, so they share its bytes and its marks. */
#include "text/template/strings/split.h"

#include "text/template/strings/letters.h"

struct pieces {
    struct sandbox *box;
    struct value list;
    size_t capacity;
};

static struct pieces pieces_start(struct sandbox *box)
{
    return (struct pieces){box, value_list(box, VALUE_LIST, 4), 4};
}

static void pieces_add(struct pieces *pieces, struct str piece)
{
    struct list *list = pieces->list.list;
    if (list->count == pieces->capacity) {
        pieces->capacity *= 2;
        list->items = sandbox_grow(pieces->box, list->items, list->count, pieces->capacity,
                                   sizeof *list->items);
    }
    list_add(pieces->list, value_string(pieces->box, piece));
}

/* Where the white space nearest to one end starts, and its size. */
static size_t space_find(struct sandbox *box, struct str s, bool from_right, size_t *size)
{
    for (size_t at = from_right ? s.size : 0; at != (from_right ? 0 : s.size);) {
        size_t from = at;
        sandbox_spend(box, 1);
        if (letter_is_space((from_right ? str_previous : str_next)(s, &at))) {
            *size = MAX(from, at) - MIN(from, at);
            return MIN(from, at);
        }
    }
    return STR_NOT_FOUND;
}

static void list_reverse(struct list *list)
{
    for (size_t i = 0; i < list->count / 2; i++) {
        struct value swapped = list->items[i];
        list->items[i] = list->items[list->count - 1 - i];
        list->items[list->count - 1 - i] = swapped;
    }
}

struct value split_at(struct sandbox *box, struct str s, const struct str *separator,
                      int64_t max_cuts, bool from_right)
{
    if (separator && separator->size == 0)
        sandbox_fail(box, "cannot split at an empty separator");
    struct pieces pieces = pieces_start(box);
    for (int64_t cuts = 0;; cuts++) {
        if (!separator)
            s = (from_right ? str_strip_right : str_strip_left)(box, s, NULL);
        if (cuts == max_cuts)
            break;
        size_t size = separator ? separator->size : 0;
        size_t at = separator ? (from_right ? str_find_last : str_find)(box, s, *separator)
                              : space_find(box, s, from_right, &size);
        if (at == STR_NOT_FOUND)
            break;
        struct str before = str_cut(s, 0, at);
        struct str after = str_from(s, at + size);
        pieces_add(&pieces, from_right ? after : before);
        s = from_right ? before : after;
    }
    if (separator || s.size)
        pieces_add(&pieces, s);
    if (from_right)
        list_reverse(pieces.list.list);
    return pieces.list;
}

static bool character_ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

struct value split_lines(struct sandbox *box, struct str s, bool keep_ends)
{
    struct pieces lines = pieces_start(box);
    size_t start = 0;
    sandbox_spend(box, s.size);
    for (size_t at = 0; at < s.size;) {
        size_t end = at;
        int32_t character = str_next(s, &at);
        if (character_ends_line(character)) {
            at += character == '\r' && str_peek(s, at) == '\n';
            pieces_add(&lines, str_cut(s, start, keep_ends ? at : end));
            start = at;
        }
    }
    if (start < s.size)
        pieces_add(&lines, str_from(s, start));
    return lines.list;
}
