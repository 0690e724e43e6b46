/* Finds built-ins in their tables, and binds arguments by their signatures. */
#include "text/template/builtins/builtin.h"

#include "text/template/strings/markup.h"

enum {
    CALL_STEPS = 4,
};

static struct str builtin_name(const struct builtin *builtin)
{
    return (struct str){.bytes = builtin->signature, .size = strcspn(builtin->signature, "(")};
}

static const struct builtin *table_find(const struct builtin *table, struct str name)
{
    for (; table->signature; table++)
        if (table->signature[0] == str_peek(name, 0) && str_equals(builtin_name(table), name))
            return table;
    return NULL;
}

const struct builtin *builtin_find_filter(struct str name)
{
    static const struct builtin *const tables[] = {
        builtin_sequence_filters,
        builtin_text_filters,
        builtin_string_filter_methods,
        builtin_number_filters,
    };
    const struct builtin *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(tables); i++)
        found = table_find(tables[i], name);
    return found;
}

const struct builtin *builtin_find_test(struct str name)
{
    return table_find(builtin_tests, name);
}

const struct builtin *builtin_find_function(struct str name)
{
    return table_find(builtin_functions, name);
}

const struct builtin *builtin_find_method(enum value_kind owner, struct str name)
{
    switch (owner) {
    case VALUE_STRING: {
        const struct builtin *found = table_find(builtin_string_methods, name);
        return found ? found : table_find(builtin_string_filter_methods, name);
    }
    case VALUE_DICT:
        return table_find(builtin_dict_methods, name);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return table_find(builtin_list_methods, name);
    case VALUE_LOOP:
        return table_find(builtin_loop_methods, name);
    default:
        return NULL;
    }
}

void builtin_refuse(struct sandbox *box, const char *kind, struct str name)
{
    sandbox_fail(box, "the %s '%.*s' is not supported", kind, STR_QUOTE(name));
}

struct value builtin_bind(struct sandbox *box, const struct builtin *builtin, struct value self)
{
    struct function *function = sandbox_new(box, 1, sizeof *function);
    *function = (struct function){builtin, self};
    return (struct value){.kind = VALUE_FUNCTION, .function = function};
}

static const struct value *named_find(const struct dict *named, struct str name)
{
    for (size_t i = 0; named && i < named->count; i++)
        if (str_equals(named->pairs[i].key.string->str, name))
            return &named->pairs[i].value;
    return NULL;
}

/* False if the arguments do not fit the signature. */
static bool arguments_bind(struct call *call, const char *signature)
{
    struct list *positional = &call->rest.positional;
    size_t named_left = call->rest.named ? call->rest.named->count : 0;
    sandbox_spend(call->box, CALL_STEPS + named_left);
    const char *at = strchr(signature, '(') + 1;
    for (int i = 0; *at != ')' && *at != '*'; i++) {
        struct str name = {.bytes = at, .size = strcspn(at, "?,)")};
        if (positional->count) {
            call->given[i] = positional->items++;
            positional->count--;
        } else {
            call->given[i] = named_find(call->rest.named, name);
            named_left -= call->given[i] != NULL;
        }
        at += name.size;
        if (!call->given[i] && *at != '?')
            return false;
        at += strspn(at, "?, ");
    }
    return *at == '*' || (positional->count == 0 && named_left == 0);
}

struct value builtin_call(struct sandbox *box, const struct builtin *builtin, struct value self,
                          const struct arguments *arguments)
{
    struct call call = {.box = box, .self = self, .rest = *arguments};
    if (!arguments_bind(&call, builtin->signature))
        sandbox_fail(box, "the arguments do not fit %s", builtin->signature);
    sandbox_descend(box);
    struct value result = builtin->run(&call);
    sandbox_ascend(box);
    return self.is_markup ? markup_after_builtin(box, builtin_name(builtin), result, self) : result;
}
