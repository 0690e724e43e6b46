/* Equality, order, membership and sorting of values. */
#include "text/template/values/value.h"

/* Wide enough to hold any integer or real exactly. */
static long double number_widen(struct value number)
{
    return number.kind == VALUE_REAL ? (long double)number.real : (long double)number.integer;
}

static size_t lists_common_count(struct sandbox *box, const struct list *a, const struct list *b)
{
    sandbox_descend(box);
    size_t i = 0;
    while (i < a->count && i < b->count && value_equals(box, a->items[i], b->items[i]))
        i++;
    sandbox_ascend(box);
    return i;
}

static bool dicts_equal(struct sandbox *box, const struct dict *a, const struct dict *b)
{
    sandbox_descend(box);
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++) {
        const struct value *other = dict_find(box, b, a->pairs[i].key);
        equal = other && value_equals(box, a->pairs[i].value, *other);
    }
    sandbox_ascend(box);
    return equal;
}

static bool sets_equal(struct sandbox *box, struct value a, struct value b)
{
    sandbox_descend(box);
    bool equal = a.list->count == b.list->count;
    for (size_t i = 0; equal && i < a.list->count; i++)
        equal = value_contains(box, b, a.list->items[i]);
    sandbox_ascend(box);
    return equal;
}

bool value_equals(struct sandbox *box, struct value a, struct value b)
{
    sandbox_spend(box, 1);
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        if (a.string->str.size == b.string->str.size)
            sandbox_spend(box, a.string->str.size / SANDBOX_SCAN_BYTES_PER_STEP);
        return str_equals(a.string->str, b.string->str);
    }
    if (value_has(a, TRAIT_NUMBER) && value_has(b, TRAIT_NUMBER))
        return number_widen(a) == number_widen(b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return a.list->count == b.list->count &&
               lists_common_count(box, a.list, b.list) == a.list->count;
    case VALUE_DICT_KEYS:
    case VALUE_DICT_ITEMS:
        return sets_equal(box, a, b);
    case VALUE_DICT:
        return a.dict == b.dict || dicts_equal(box, a.dict, b.dict);
    default:
        return a.list == b.list; /* the same object, whichever pointer the union holds */
    }
}

/* UTF-8's byte order is the order of its code points. */
static bool str_is_less(struct sandbox *box, const struct str *a, const struct str *b)
{
    size_t common = MIN(a->size, b->size);
    sandbox_spend_scan(box, common);
    int order = memcmp(a->bytes, b->bytes, common);
    return order ? order < 0 : a->size < b->size;
}

bool value_is_less(struct sandbox *box, struct value a, struct value b)
{
    while (a.kind == b.kind && (a.kind == VALUE_LIST || a.kind == VALUE_TUPLE)) {
        size_t common = lists_common_count(box, a.list, b.list);
        if (common == a.list->count || common == b.list->count)
            return a.list->count < b.list->count;
        a = a.list->items[common];
        b = b.list->items[common];
    }
    sandbox_spend(box, 1);
    if (value_has(a, TRAIT_NUMBER) && value_has(b, TRAIT_NUMBER))
        return number_widen(a) < number_widen(b);
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING)
        return str_is_less(box, &a.string->str, &b.string->str);
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        value_refuse(box, a.kind == VALUE_UNDEFINED ? a : b, "compare");
    sandbox_fail(box, "cannot compare %s with %s", value_type_name(a), value_type_name(b));
}

bool value_contains(struct sandbox *box, struct value whole, struct value part)
{
    if (whole.kind == VALUE_STRING)
        return str_find(box, whole.string->str, value_as_str(box, part)) != STR_NOT_FOUND;
    if (whole.kind == VALUE_DICT) {
        if (part.kind == VALUE_LIST || part.kind == VALUE_DICT)
            value_refuse(box, part, "make a key of");
        return dict_find(box, whole.dict, part) != NULL;
    }
    struct list items = value_items(box, whole);
    for (size_t i = 0; i < items.count; i++) {
        if (!value_equals(box, items.items[i], part))
            continue;
        if (whole.kind == VALUE_GENERATOR)
            *whole.list = (struct list){items.items + i + 1, items.count - i - 1};
        return true;
    }
    return false;
}

/* A merge sort: qsort is not stable, and a failed comparison could not jump out of it. */
void pairs_sort(struct sandbox *box, struct pair *pairs, size_t count, bool descending)
{
    struct pair *runs = sandbox_new(box, count, sizeof *runs);
    for (size_t width = 1; width < count; width *= 2) {
        memcpy(runs, pairs, count * sizeof *runs);
        for (size_t start = 0; start + width < count; start += 2 * width) {
            size_t middle = start + width;
            size_t end = MIN(middle + width, count);
            for (size_t left = start, right = middle, to = start; to < end; to++) {
                bool take_right = left == middle;
                if (left < middle && right < end)
                    take_right = descending ? value_is_less(box, runs[left].key, runs[right].key)
                                            : value_is_less(box, runs[right].key, runs[left].key);
                pairs[to] = runs[take_right ? right++ : left++];
            }
        }
    }
}
