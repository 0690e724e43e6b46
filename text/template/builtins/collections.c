/* The methods of dicts, lists and tuples. As in transformers' sandbox, none changes its owner. */
#include "text/template/builtins/builtin.h"

static struct value method_copy(const struct call *call)
{
    return call->self;
}

static struct value dict_get(const struct call *call)
{
    const struct value *found = dict_find(call->box, call->self.dict, *call->given[0]);
    if (found)
        return *found;
    return call->given[1] ? *call->given[1] : value_none();
}

static struct value dict_items(const struct call *call)
{
    return dict_view(call->box, call->self.dict, VALUE_DICT_ITEMS);
}

static struct value dict_keys(const struct call *call)
{
    return dict_view(call->box, call->self.dict, VALUE_DICT_KEYS);
}

static struct value dict_values(const struct call *call)
{
    return dict_view(call->box, call->self.dict, VALUE_DICT_VALUES);
}

static struct value list_count(const struct call *call)
{
    const struct list *list = call->self.list;
    int64_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        count += value_equals(call->box, list->items[i], *call->given[0]);
    return value_integer(count);
}

static struct value list_index(const struct call *call)
{
    const struct list *list = call->self.list;
    for (size_t i = 0; i < list->count; i++)
        if (value_equals(call->box, list->items[i], *call->given[0]))
            return value_integer((int64_t)i);
    sandbox_fail(call->box, "the item is not in the %s", value_type_name(call->self));
}

const struct builtin builtin_dict_methods[] = {
    {"copy()", method_copy}, {"get(key, default?)", dict_get}, {"items()", dict_items},
    {"keys()", dict_keys},   {"values()", dict_values},        {0},
};

const struct builtin builtin_list_methods[] = {
    {"copy()", method_copy},
    {"count(value)", list_count},
    {"index(value)", list_index},
    {0},
};
