/* Makes values, and answers what any value can be asked: type, truth, length and items. */
#include "text/template/values/value.h"

enum {
    COLLECTION = TRAIT_ITERABLE | TRAIT_SIZED,
    SEQUENCE = COLLECTION | TRAIT_INDEXED,
    MAX_SCANNED_KEYS = 32,
};

static const struct {
    const char *name;
    unsigned traits;
} kinds[] = {
    [VALUE_UNDEFINED] = {"Undefined", COLLECTION | TRAIT_CALLABLE},
    [VALUE_NONE] = {"None", 0},
    [VALUE_BOOLEAN] = {"bool", TRAIT_NUMBER},
    [VALUE_INTEGER] = {"int", TRAIT_NUMBER},
    [VALUE_REAL] = {"float", TRAIT_NUMBER},
    [VALUE_STRING] = {"str", SEQUENCE},
    [VALUE_LIST] = {"list", TRAIT_LIST | SEQUENCE},
    [VALUE_TUPLE] = {"tuple", TRAIT_LIST | SEQUENCE},
    [VALUE_RANGE] = {"range", TRAIT_LIST | SEQUENCE},
    [VALUE_DICT_KEYS] = {"dict_keys", TRAIT_LIST | COLLECTION},
    [VALUE_DICT_VALUES] = {"dict_values", TRAIT_LIST | COLLECTION},
    [VALUE_DICT_ITEMS] = {"dict_items", TRAIT_LIST | COLLECTION},
    [VALUE_GENERATOR] = {"generator", TRAIT_LIST | TRAIT_ITERABLE},
    [VALUE_DICT] = {"dict", COLLECTION},
    [VALUE_NAMESPACE] = {"Namespace", 0},
    [VALUE_LOOP] = {"loop", 0},
    [VALUE_MACRO] = {"macro", TRAIT_CALLABLE},
    [VALUE_FUNCTION] = {"function", TRAIT_CALLABLE},
};

bool value_has(struct value value, enum value_trait trait)
{
    return kinds[value.kind].traits & trait;
}

const char *value_type_name(struct value value)
{
    return kinds[value.kind].name;
}

void value_refuse(struct sandbox *box, struct value value, const char *action)
{
    if (value.kind == VALUE_UNDEFINED && value.missing)
        sandbox_fail(box, "'%.*s' is undefined", STR_QUOTE(*value.missing));
    sandbox_fail(box, "cannot %s a value of type %s", action, value_type_name(value));
}

struct value value_string(struct sandbox *box, struct str s)
{
    struct string *string = sandbox_new(box, 1, sizeof *string);
    string->str = s;
    return (struct value){.kind = VALUE_STRING, .string = string};
}

struct value value_list_of(struct sandbox *box, enum value_kind kind, struct list items)
{
    struct list *list = sandbox_new(box, 1, sizeof *list);
    *list = items;
    return (struct value){.kind = kind, .list = list};
}

struct value value_list(struct sandbox *box, enum value_kind kind, size_t capacity)
{
    struct value *items = sandbox_new(box, capacity, sizeof *items);
    return value_list_of(box, kind, (struct list){items, 0});
}

struct value value_dict(struct sandbox *box, enum value_kind kind, size_t capacity)
{
    struct dict *dict = sandbox_new(box, 1, sizeof *dict);
    dict->pairs = sandbox_new(box, capacity, sizeof *dict->pairs);
    dict->capacity = capacity;
    return (struct value){.kind = kind, .dict = dict};
}

void dict_index(struct sandbox *box, struct dict *dict)
{
    if (dict->count <= MAX_SCANNED_KEYS)
        return;
    struct pair *index = sandbox_new(box, dict->count, sizeof *index);
    for (size_t i = 0; i < dict->count; i++)
        index[i] = (struct pair){dict->pairs[i].key, value_integer((int64_t)i)};
    pairs_sort(box, index, dict->count, false);
    dict->index = index;
}

/* The key's index in `pairs`, or the count of pairs if it is absent. */
static size_t index_search(struct sandbox *box, const struct dict *dict, struct value key)
{
    if (key.kind != VALUE_STRING)
        return dict->count;
    const struct pair *first = dict->index;
    for (size_t count = dict->count; count > 1; count -= count / 2) {
        if (!value_is_less(box, key, first[count / 2].key))
            first += count / 2;
    }
    return value_equals(box, first->key, key) ? (size_t)first->value.integer : dict->count;
}

struct value *dict_find(struct sandbox *box, const struct dict *dict, struct value key)
{
    for (size_t i = dict->index ? index_search(box, dict, key) : 0; i < dict->count; i++)
        if (value_equals(box, dict->pairs[i].key, key))
            return &dict->pairs[i].value;
    return NULL;
}

void dict_set(struct sandbox *box, struct dict *dict, struct value key, struct value value)
{
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        value_refuse(box, key, "make a key of");
    struct value *found = dict_find(box, dict, key);
    if (found) {
        *found = value;
        return;
    }
    if (dict->count == dict->capacity) {
        dict->capacity = 2 * dict->count + 2;
        dict->pairs =
            sandbox_grow(box, dict->pairs, dict->count, dict->capacity, sizeof *dict->pairs);
    }
    dict->index = NULL;
    dict->pairs[dict->count++] = (struct pair){key, value};
}

struct value dict_view(struct sandbox *box, const struct dict *dict, enum value_kind kind)
{
    struct value view = value_list(box, kind, dict->count);
    for (const struct pair *pair = dict->pairs; pair < dict->pairs + dict->count; pair++) {
        struct value item = kind == VALUE_DICT_KEYS ? pair->key : pair->value;
        if (kind == VALUE_DICT_ITEMS) {
            item = value_list(box, VALUE_TUPLE, 2);
            list_add(item, pair->key);
            list_add(item, pair->value);
        }
        list_add(view, item);
    }
    return view;
}

bool value_is_true(struct value value)
{
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
        return value.integer != 0;
    case VALUE_REAL:
        return value.real != 0;
    case VALUE_STRING:
        return value.string->str.size != 0;
    case VALUE_DICT:
        return value.dict->count != 0;
    default:
        return !value_has(value, TRAIT_SIZED) || value.list->count != 0;
    }
}

size_t value_length(struct sandbox *box, struct value value)
{
    if (!value_has(value, TRAIT_SIZED))
        value_refuse(box, value, "take the length of");
    if (value.kind == VALUE_UNDEFINED)
        return 0;
    if (value.kind == VALUE_STRING)
        return str_length(box, value.string->str);
    return value.kind == VALUE_DICT ? value.dict->count : value.list->count;
}

static struct list characters_of(struct sandbox *box, struct str s)
{
    struct value characters = value_list(box, VALUE_LIST, str_length(box, s));
    for (size_t at = 0; at < s.size;) {
        size_t start = at;
        str_next(s, &at);
        list_add(characters, value_string(box, str_cut(s, start, at)));
    }
    return *characters.list;
}

struct list value_items(struct sandbox *box, struct value value)
{
    if (!value_has(value, TRAIT_ITERABLE))
        value_refuse(box, value, "iterate over");
    if (value.kind == VALUE_UNDEFINED)
        return *value_list(box, VALUE_LIST, 0).list;
    if (value.kind == VALUE_STRING)
        return characters_of(box, value.string->str);
    if (value.kind == VALUE_DICT)
        return *dict_view(box, value.dict, VALUE_DICT_KEYS).list;
    struct list items = *value.list;
    if (value.kind == VALUE_GENERATOR)
        value.list->count = 0;
    return items;
}

int64_t value_as_integer(struct sandbox *box, struct value value)
{
    if (!value_is_whole(value))
        value_refuse(box, value, "use as an integer");
    return value.integer;
}

double value_as_real(struct sandbox *box, struct value value)
{
    if (!value_has(value, TRAIT_NUMBER))
        value_refuse(box, value, "use as a number");
    return value.kind == VALUE_REAL ? value.real : (double)value.integer;
}

struct str value_as_str(struct sandbox *box, struct value value)
{
    if (value.kind != VALUE_STRING)
        value_refuse(box, value, "use as a string");
    return value.string->str;
}
