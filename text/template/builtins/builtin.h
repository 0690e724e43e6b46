/* Filters, tests, methods and functions. Each is one row of a table: a signature, which names it
 * and drives the binding of its arguments, and a C function. */
#pragma once

#include "text/template/values/value.h"

enum {
    BUILTIN_MAX_PARAMETERS = 4,
};

struct arguments {
    struct list positional;
    struct dict *named; /* NULL if there are none */
};

struct call {
    struct sandbox *box;
    struct value self; /* the value that is filtered or tested, or the method's owner */
    const struct value *given[BUILTIN_MAX_PARAMETERS]; /* by parameter; NULL if left out */
    struct arguments rest;                             /* the arguments that a "*" took */
};

struct builtin {
    /* As in "replace(old, new, count?)". A "?" marks an optional parameter, and a final "*" takes
     * the remaining arguments. */
    const char *signature;
    struct value (*run)(const struct call *call);
};

/* A built-in as a value. */
struct function {
    const struct builtin *builtin;
    struct value self;
};

/* Each ends with a zeroed row. */
extern const struct builtin builtin_functions[];
extern const struct builtin builtin_tests[];
extern const struct builtin builtin_number_filters[];
extern const struct builtin builtin_sequence_filters[];
extern const struct builtin builtin_text_filters[];
extern const struct builtin builtin_string_filter_methods[]; /* both filters and methods */
extern const struct builtin builtin_string_methods[];
extern const struct builtin builtin_dict_methods[];
extern const struct builtin builtin_list_methods[];
extern const struct builtin builtin_loop_methods[];

/* Each returns NULL if there is no such built-in. */
const struct builtin *builtin_find_filter(struct str name);
const struct builtin *builtin_find_test(struct str name);
const struct builtin *builtin_find_function(struct str name);
const struct builtin *builtin_find_method(enum value_kind owner, struct str name);
/* Fails because there is no such "filter" or "test". */
_Noreturn void builtin_refuse(struct sandbox *box, const char *kind, struct str name);

struct value builtin_bind(struct sandbox *box, const struct builtin *builtin, struct value self);
struct value builtin_call(struct sandbox *box, const struct builtin *builtin, struct value self,
                          const struct arguments *arguments);

/* An optional argument. None counts as left out. */
static inline const struct value *call_option(const struct call *call, int index)
{
    const struct value *given = call->given[index];
    return given && given->kind != VALUE_NONE ? given : NULL;
}

static inline bool call_flag(const struct call *call, int index)
{
    return call->given[index] && value_is_true(*call->given[index]);
}

static inline int64_t call_integer(const struct call *call, int index, int64_t fallback)
{
    const struct value *given = call_option(call, index);
    return given ? value_as_integer(call->box, *given) : fallback;
}

static inline struct str call_str(const struct call *call, int index, const char *fallback)
{
    const struct value *given = call_option(call, index);
    return given ? value_as_str(call->box, *given) : str_of(fallback);
}
