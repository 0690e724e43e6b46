/* The values that a template computes with. They behave as Python's do in Jinja's immutable
 * sandbox: once built, only a namespace, a generator and a loop ever change. */
#pragma once

#include "text/template/strings/str.h"

enum value_kind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_DICT_KEYS,
    VALUE_DICT_VALUES,
    VALUE_DICT_ITEMS,
    VALUE_GENERATOR, /* the result of map and select: true even if empty, and consumed by reading */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

enum value_trait {
    TRAIT_NUMBER = 1 << 0,
    TRAIT_LIST = 1 << 1, /* its items are in `list` */
    TRAIT_ITERABLE = 1 << 2,
    TRAIT_SIZED = 1 << 3,
    TRAIT_INDEXED = 1 << 4, /* can be indexed by position */
    TRAIT_CALLABLE = 1 << 5,
};

struct value {
    enum value_kind kind;
    /* The mark for the digits or brackets that it prints as. A string has its own marks. */
    bool from_caller;
    bool is_markup; /* a string that went through `safe` or `escape` */
    union {
        const struct str *missing; /* the name that was not found, or NULL */
        int64_t integer;           /* a boolean too */
        double real;
        const struct string *string;
        struct list *list;
        struct dict *dict; /* a namespace too */
        struct loop *loop;
        const struct macro *macro;
        const struct function *function;
    };
};

struct string {
    struct str str;
    struct writer *source; /* if set, `str` is a prefix of its text, and a join may append to it */
};

struct list {
    struct value *items;
    size_t count;
};

struct pair {
    struct value key;
    struct value value;
};

/* The pairs are in order of insertion. */
struct dict {
    struct pair *pairs;
    size_t count;
    size_t capacity;
    const struct pair *index; /* NULL, or every key in sorted order, with its index in `pairs` */
};

static inline struct value value_undefined(const struct str *missing)
{
    return (struct value){.kind = VALUE_UNDEFINED, .missing = missing};
}

static inline struct value value_none(void)
{
    return (struct value){.kind = VALUE_NONE};
}

static inline struct value value_boolean(bool boolean)
{
    return (struct value){.kind = VALUE_BOOLEAN, .integer = boolean};
}

static inline struct value value_integer(int64_t integer)
{
    return (struct value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline struct value value_real(double real)
{
    return (struct value){.kind = VALUE_REAL, .real = real};
}

static inline struct value value_marked(struct value value, bool from_caller)
{
    value.from_caller = from_caller;
    return value;
}

static inline bool value_is_whole(struct value value)
{
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOLEAN;
}

struct value value_string(struct sandbox *box, struct str s);
/* Both start empty. A list never outgrows its capacity; a dict may. */
struct value value_list(struct sandbox *box, enum value_kind kind, size_t capacity);
struct value value_dict(struct sandbox *box, enum value_kind kind, size_t capacity);
/* A list of any kind that shares `items`. */
struct value value_list_of(struct sandbox *box, enum value_kind kind, struct list items);

static inline void list_add(struct value list, struct value item)
{
    list.list->items[list.list->count++] = item;
}

/* Builds an index, if the dict is large. Every key must be a string. */
void dict_index(struct sandbox *box, struct dict *dict);
/* NULL if the key is absent. */
struct value *dict_find(struct sandbox *box, const struct dict *dict, struct value key);
void dict_set(struct sandbox *box, struct dict *dict, struct value key, struct value value);
/* `kind` is VALUE_DICT_KEYS, VALUE_DICT_VALUES or VALUE_DICT_ITEMS. */
struct value dict_view(struct sandbox *box, const struct dict *dict, enum value_kind kind);

bool value_has(struct value value, enum value_trait trait);
/* Python's name for its type. */
const char *value_type_name(struct value value);
bool value_is_true(struct value value);

/* Fails with "cannot <action> <its type>", or names what was missing if it is undefined. */
_Noreturn void value_refuse(struct sandbox *box, struct value value, const char *action);

/* These five fail on a value of the wrong type. */
size_t value_length(struct sandbox *box, struct value value);
/* What a `for` would visit. */
struct list value_items(struct sandbox *box, struct value value);
int64_t value_as_integer(struct sandbox *box, struct value value);
double value_as_real(struct sandbox *box, struct value value);
struct str value_as_str(struct sandbox *box, struct value value);

/* Python's ==, < and `in`. Marks play no part in them. */
bool value_equals(struct sandbox *box, struct value a, struct value b);
bool value_is_less(struct sandbox *box, struct value a, struct value b);
bool value_contains(struct sandbox *box, struct value whole, struct value part);
/* A stable sort by key. */
void pairs_sort(struct sandbox *box, struct pair *pairs, size_t count, bool descending);
