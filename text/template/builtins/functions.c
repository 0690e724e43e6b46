/* The global functions: Jinja's own, and the two that transformers adds. */
#include "text/template/builtins/builtin.h"
#include "text/template/strings/format.h"
#include "text/template/values/print.h"

enum {
    RANGE_MAX_ITEMS = 100000, /* as in Jinja's sandbox */
};

static void dict_update(struct sandbox *box, struct dict *dict, const struct dict *more)
{
    for (size_t i = 0; more && i < more->count; i++)
        dict_set(box, dict, more->pairs[i].key, more->pairs[i].value);
}

static void dict_update_from_pairs(struct sandbox *box, struct dict *dict, struct list pairs)
{
    for (size_t i = 0; i < pairs.count; i++) {
        struct list pair = value_items(box, pairs.items[i]);
        if (pair.count != 2)
            sandbox_fail(box, "a dict is made of pairs, and this has %zu items", pair.count);
        dict_set(box, dict, pair.items[0], pair.items[1]);
    }
}

static struct value function_dict(const struct call *call)
{
    struct sandbox *box = call->box;
    struct list sources = call->rest.positional;
    struct value dict = value_dict(box, VALUE_DICT, 0);
    if (sources.count > 1)
        sandbox_fail(box, "a dict or namespace is made from one collection at most");
    if (sources.count && sources.items->kind == VALUE_DICT)
        dict_update(box, dict.dict, sources.items->dict);
    else if (sources.count)
        dict_update_from_pairs(box, dict.dict, value_items(box, *sources.items));
    dict_update(box, dict.dict, call->rest.named);
    return dict;
}

static struct value function_namespace(const struct call *call)
{
    return (struct value){.kind = VALUE_NAMESPACE, .dict = function_dict(call).dict};
}

static struct value function_raise_exception(const struct call *call)
{
    struct str words = print_to_str(call->box, *call->given[0]);
    sandbox_fail(call->box, "%.*s", (int)MIN(words.size, ERROR_MESSAGE_BYTES), words.bytes);
}

static struct value function_range(const struct call *call)
{
    struct sandbox *box = call->box;
    int64_t first = value_as_integer(box, *call->given[0]);
    int64_t start = call->given[1] ? first : 0;
    int64_t stop = call_integer(call, 1, first);
    int64_t step = call_integer(call, 2, 1);
    if (step == 0)
        sandbox_fail(box, "a range's step cannot be zero");

    /* Unsigned, as the distance between two integers may not fit in one. */
    uint64_t count = 0;
    if (step > 0 && stop > start)
        count = divide_up((uint64_t)stop - start, step);
    if (step < 0 && stop < start)
        count = divide_up((uint64_t)start - stop, -(uint64_t)step);
    if (count > RANGE_MAX_ITEMS)
        sandbox_fail(box, "over the limit of %d items in a range", RANGE_MAX_ITEMS);

    struct value range = value_list(box, VALUE_RANGE, count);
    for (uint64_t i = 0; i < count; i++)
        list_add(range, value_integer((int64_t)(start + i * step)));
    return range;
}

static struct value function_strftime_now(const struct call *call)
{
    struct str pattern = value_as_str(call->box, *call->given[0]);
    return value_string(call->box, format_time(call->box, pattern));
}

const struct builtin builtin_functions[] = {
    {"dict(*)", function_dict},
    {"namespace(*)", function_namespace},
    {"raise_exception(message)", function_raise_exception},
    {"range(start, stop?, step?)", function_range},
    {"strftime_now(format)", function_strftime_now},
    {0},
};
