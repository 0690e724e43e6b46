/* Follows markup through string operations, as Python's Markup class does. */
#include "text/template/strings/markup.h"

static const char *const keeping[] = {
    "capitalize", "center",    "indent",       "last",         "ljust",      "lower",
    "lstrip",     "partition", "removeprefix", "removesuffix", "reverse",    "rjust",
    "rpartition", "rsplit",    "rstrip",       "split",        "splitlines", "strip",
    "trim",       "upper",     "zfill",        NULL,
};
static const char *const refused[] = {"format", "join", "replace", "title", "truncate", NULL};

static bool is_listed(const char *const *names, struct str name)
{
    while (*names && !str_is(name, *names))
        names++;
    return *names != NULL;
}

struct value markup_inherit(struct value result, struct value source)
{
    if (!source.is_markup)
        return result;
    bool is_list = result.kind == VALUE_LIST || result.kind == VALUE_TUPLE;
    for (size_t i = 0; is_list && i < result.list->count; i++)
        result.list->items[i].is_markup = true;
    result.is_markup = result.kind == VALUE_STRING;
    return result;
}

void markup_refuse(struct sandbox *box, struct str operation)
{
    sandbox_fail(box, "'%.*s' is not supported on what 'safe' or 'escape' gives",
                 STR_QUOTE(operation));
}

struct value markup_after_builtin(struct sandbox *box, struct str builtin, struct value result,
                                  struct value self)
{
    if (is_listed(refused, builtin))
        markup_refuse(box, builtin);
    return is_listed(keeping, builtin) ? markup_inherit(result, self) : result;
}
