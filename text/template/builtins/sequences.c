/* The filters that pick from, reorder and reduce collections. */
#include "text/template/builtins/builtin.h"
#include "text/template/strings/letters.h"
#include "text/template/values/access.h"
#include "text/template/values/operators.h"
#include "text/template/values/print.h"

/* The item itself, or its attribute if the parameter at `index` names one. */
static struct value attribute_pick(const struct call *call, int index, struct value item)
{
    const struct value *path = call_option(call, index);
    return path ? access_path(call->box, item, *path) : item;
}

static struct value case_fold(struct sandbox *box, struct value key, bool case_sensitive)
{
    if (case_sensitive || key.kind != VALUE_STRING)
        return key;
    return value_string(box, letters_recase(box, key.string->str, CASING_LOWER));
}

/* Pairs each item with the key that it is compared by. The filter's parameters from `index` on must
 * be case_sensitive and attribute. */
static struct dict items_with_keys(const struct call *call, int index)
{
    struct list items = value_items(call->box, call->self);
    struct pair *pairs = sandbox_new(call->box, items.count, sizeof *pairs);
    for (size_t i = 0; i < items.count; i++) {
        struct value key = attribute_pick(call, index + 1, items.items[i]);
        pairs[i] = (struct pair){case_fold(call->box, key, call_flag(call, index)), items.items[i]};
    }
    return (struct dict){.pairs = pairs, .count = items.count, .capacity = items.count};
}

static struct value keys_drop(struct sandbox *box, const struct dict *keyed, enum value_kind kind)
{
    struct value items = dict_view(box, keyed, VALUE_DICT_VALUES);
    items.kind = kind;
    return items;
}

static struct value filter_attr(const struct call *call)
{
    value_as_str(call->box, *call->given[0]);
    return access_member(call->box, call->self, *call->given[0]);
}

static struct value filter_batch(const struct call *call)
{
    struct list items = value_items(call->box, call->self);
    int64_t size = call_integer(call, 0, 0);
    if (size < 1)
        sandbox_fail(call->box, "a batch needs at least one item");
    const struct value *filler = call_option(call, 1);
    struct value batches = value_list(call->box, VALUE_GENERATOR, divide_up(items.count, size));
    for (size_t start = 0; start < items.count; start += size) {
        size_t count = filler ? (size_t)size : MIN((size_t)size, items.count - start);
        struct value batch = value_list(call->box, VALUE_LIST, count);
        for (size_t i = start; i < start + count; i++)
            list_add(batch, i < items.count || !filler ? items.items[i] : *filler);
        list_add(batches, batch);
    }
    return batches;
}

static struct value filter_default(const struct call *call)
{
    if (call->self.kind != VALUE_UNDEFINED && (!call_flag(call, 1) || value_is_true(call->self)))
        return call->self;
    return call->given[0] ? *call->given[0] : value_string(call->box, str_of(""));
}

static struct value filter_items(const struct call *call)
{
    if (call->self.kind == VALUE_UNDEFINED)
        return value_list(call->box, VALUE_GENERATOR, 0);
    if (call->self.kind != VALUE_DICT)
        value_refuse(call->box, call->self, "take the pairs of");
    struct value items = dict_view(call->box, call->self.dict, VALUE_DICT_ITEMS);
    items.kind = VALUE_GENERATOR;
    return items;
}

static struct value filter_dictsort(const struct call *call)
{
    struct sandbox *box = call->box;
    struct str by = call_str(call, 1, "key");
    if (!str_is(by, "key") && !str_is(by, "value"))
        sandbox_fail(box, "dictsort sorts by 'key' or by 'value'");
    if (call->self.kind != VALUE_DICT)
        value_refuse(box, call->self, "take the pairs of");
    struct list items = *dict_view(box, call->self.dict, VALUE_DICT_ITEMS).list;
    struct dict keyed = *value_dict(box, VALUE_DICT, items.count).dict;
    for (size_t i = 0; i < items.count; i++) {
        struct value key = items.items[i].list->items[str_is(by, "value")];
        keyed.pairs[keyed.count++] =
            (struct pair){case_fold(box, key, call_flag(call, 0)), items.items[i]};
    }
    pairs_sort(box, keyed.pairs, keyed.count, call_flag(call, 2));
    return keys_drop(box, &keyed, VALUE_LIST);
}

static struct value filter_first(const struct call *call)
{
    struct value plain = call->self;
    plain.is_markup = false;
    if (plain.kind == VALUE_STRING)
        return access_item(call->box, plain, value_integer(0));
    struct list items = value_items(call->box, call->self);
    if (items.count == 0)
        return value_undefined(NULL);
    if (call->self.kind == VALUE_GENERATOR)
        *call->self.list = (struct list){items.items + 1, items.count - 1};
    return items.items[0];
}

static struct value filter_last(const struct call *call)
{
    if (call->self.kind == VALUE_STRING)
        return access_item(call->box, call->self, value_integer(-1));
    if (call->self.kind == VALUE_GENERATOR)
        value_refuse(call->box, call->self, "take the last item of");
    struct list items = value_items(call->box, call->self);
    return items.count ? items.items[items.count - 1] : value_undefined(NULL);
}

static struct value filter_join(const struct call *call)
{
    struct list items = value_items(call->box, call->self);
    struct str separator = call->given[0] ? print_to_str(call->box, *call->given[0]) : str_of("");
    struct writer out = {.box = call->box};
    sandbox_spend(call->box, items.count);
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            writer_add(&out, separator);
        print_value(&out, attribute_pick(call, 1, items.items[i]));
    }
    return value_string(call->box, writer_str(&out));
}

static struct value filter_length(const struct call *call)
{
    return value_integer((int64_t)value_length(call->box, call->self));
}

static struct value filter_list(const struct call *call)
{
    return value_list_of(call->box, VALUE_LIST, value_items(call->box, call->self));
}

/* For map and select, any false value counts as empty, even None. */
static struct list items_if_true(const struct call *call)
{
    return value_is_true(call->self) ? value_items(call->box, call->self) : (struct list){0};
}

/* Takes the name of a "filter" or "test" off the front of `arguments`. NULL if there is none. */
static const struct builtin *builtin_shift(struct sandbox *box, struct arguments *arguments,
                                           const char *kind,
                                           const struct builtin *(*find)(struct str))
{
    if (arguments->positional.count == 0)
        return NULL;
    arguments->positional.count--;
    struct str name = value_as_str(box, *arguments->positional.items++);
    const struct builtin *builtin = find(name);
    if (!builtin)
        builtin_refuse(box, kind, name);
    return builtin;
}

static struct value attribute_or_default(const struct call *call)
{
    struct value found = access_path(call->box, call->self, *call->given[0]);
    return found.kind == VALUE_UNDEFINED && call_option(call, 1) ? *call->given[1] : found;
}

static struct value filter_map(const struct call *call)
{
    static const struct builtin by_attribute = {"map(attribute, default?)", attribute_or_default};
    struct sandbox *box = call->box;
    struct arguments arguments = call->rest;
    const struct builtin *filter = builtin_shift(box, &arguments, "filter", builtin_find_filter);
    struct list items = items_if_true(call);
    struct value mapped = value_list(box, VALUE_GENERATOR, items.count);
    for (size_t i = 0; i < items.count; i++)
        list_add(mapped,
                 builtin_call(box, filter ? filter : &by_attribute, items.items[i], &arguments));
    return mapped;
}

static struct value items_select(const struct call *call, bool wanted)
{
    struct sandbox *box = call->box;
    struct arguments arguments = call->rest;
    const struct builtin *test = builtin_shift(box, &arguments, "test", builtin_find_test);
    struct list items = items_if_true(call);
    struct value selected = value_list(box, VALUE_GENERATOR, items.count);
    for (size_t i = 0; i < items.count; i++) {
        struct value tried = attribute_pick(call, 0, items.items[i]);
        if (value_is_true(test ? builtin_call(box, test, tried, &arguments) : tried) == wanted)
            list_add(selected, items.items[i]);
    }
    return selected;
}

static struct value filter_select(const struct call *call)
{
    return items_select(call, true);
}

static struct value filter_reject(const struct call *call)
{
    return items_select(call, false);
}

static struct value extreme_find(const struct call *call, enum operation beats)
{
    struct dict keyed = items_with_keys(call, 0);
    const struct pair *best = keyed.pairs;
    for (size_t i = 1; i < keyed.count; i++)
        if (value_is_true(operator_apply(call->box, beats, keyed.pairs[i].key, best->key)))
            best = &keyed.pairs[i];
    return keyed.count ? best->value : value_undefined(NULL);
}

static struct value filter_max(const struct call *call)
{
    return extreme_find(call, OPERATION_GREATER);
}

static struct value filter_min(const struct call *call)
{
    return extreme_find(call, OPERATION_LESS);
}

static struct value filter_reverse(const struct call *call)
{
    struct value backwards[3] = {value_none(), value_none(), value_integer(-1)};
    if (call->self.kind == VALUE_STRING)
        return access_slice(call->box, call->self, backwards);
    struct value reversed = access_slice(call->box, filter_list(call), backwards);
    /* Jinja must read a generator into a list to reverse it, and gives that list. */
    reversed.kind = call->self.kind == VALUE_GENERATOR ? VALUE_LIST : VALUE_GENERATOR;
    return reversed;
}

static struct value filter_sort(const struct call *call)
{
    const struct value *path = call_option(call, 2);
    if (path && path->kind == VALUE_STRING &&
        str_find(call->box, path->string->str, str_of(",")) != STR_NOT_FOUND)
        sandbox_fail(call->box, "sorting by several attributes is not supported. Sort by each");
    struct dict keyed = items_with_keys(call, 1);
    /* Jinja compares lists of keys, so equal keys pass even if they have no order. */
    for (size_t i = 0; i < keyed.count; i++) {
        struct value key = value_list(call->box, VALUE_LIST, 1);
        list_add(key, keyed.pairs[i].key);
        keyed.pairs[i].key = key;
    }
    pairs_sort(call->box, keyed.pairs, keyed.count, call_flag(call, 0));
    return keys_drop(call->box, &keyed, VALUE_LIST);
}

static struct value filter_sum(const struct call *call)
{
    struct list items = value_items(call->box, call->self);
    struct value sum = call->given[1] ? *call->given[1] : value_integer(0);
    sandbox_spend(call->box, items.count);
    for (size_t i = 0; i < items.count; i++)
        sum =
            operator_apply(call->box, OPERATION_ADD, sum, attribute_pick(call, 0, items.items[i]));
    return sum;
}

static struct value filter_unique(const struct call *call)
{
    struct dict keyed = items_with_keys(call, 0);
    struct dict *seen = value_dict(call->box, VALUE_DICT, keyed.count).dict;
    for (size_t i = 0; i < keyed.count; i++)
        if (!dict_find(call->box, seen, keyed.pairs[i].key))
            dict_set(call->box, seen, keyed.pairs[i].key, keyed.pairs[i].value);
    return keys_drop(call->box, seen, VALUE_GENERATOR);
}

const struct builtin builtin_sequence_filters[] = {
    {"attr(name)", filter_attr},
    {"batch(linecount, fill_with?)", filter_batch},
    {"count()", filter_length},
    {"d(default_value?, boolean?)", filter_default},
    {"default(default_value?, boolean?)", filter_default},
    {"dictsort(case_sensitive?, by?, reverse?)", filter_dictsort},
    {"first()", filter_first},
    {"items()", filter_items},
    {"join(d?, attribute?)", filter_join},
    {"last()", filter_last},
    {"length()", filter_length},
    {"list()", filter_list},
    {"map(*)", filter_map},
    {"max(case_sensitive?, attribute?)", filter_max},
    {"min(case_sensitive?, attribute?)", filter_min},
    {"reject(*)", filter_reject},
    {"rejectattr(attribute, *)", filter_reject},
    {"reverse()", filter_reverse},
    {"select(*)", filter_select},
    {"selectattr(attribute, *)", filter_select},
    {"sort(reverse?, case_sensitive?, attribute?)", filter_sort},
    {"sum(attribute?, start?)", filter_sum},
    {"unique(case_sensitive?, attribute?)", filter_unique},
    {0},
};
