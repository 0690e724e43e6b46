/* Runs statements, and the macros that are made of them. */
#include "text/template/interpreter/interpreter.h"
#include "text/template/interpreter/loop.h"
#include "text/template/values/print.h"

enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

static enum flow statements_run(struct writer *out, struct scope *scope,
                                const struct statement *statement);

static void set_run(struct sandbox *box, struct scope *into, const struct scope *from,
                    const struct statement *set)
{
    scope_assign(box, into, set->target, interpret_expression(box, from, set->value));
}

/* Follows elifs without recursing, so any number of them cost one level. */
static const struct statement *branch_choose(struct sandbox *box, const struct scope *scope,
                                             const struct statement *branch)
{
    while (!value_is_true(interpret_expression(box, scope, branch->condition))) {
        branch = branch->otherwise;
        if (!branch || branch->kind != STATEMENT_IF || branch->next)
            return branch;
    }
    return branch->body;
}

static enum flow for_run(struct writer *out, const struct scope *outer,
                         const struct statement *statement)
{
    struct sandbox *box = out->box;
    struct loop *loop = loop_start(box, outer, statement);
    struct scope *scope = scope_new(box, outer);
    /* As in Jinja, the `else` runs unless some iteration reaches the end of the body. */
    bool completed = false;
    enum flow flow = FLOW_ON;
    while (flow != FLOW_BREAK && loop_advance(box, loop, scope)) {
        flow = statements_run(out, scope, statement->body);
        completed |= flow == FLOW_ON;
    }
    if (completed || !statement->otherwise)
        return FLOW_ON;
    return statements_run(out, scope_new(box, outer), statement->otherwise);
}

static enum flow statement_run(struct writer *out, struct scope *scope,
                               const struct statement *statement)
{
    struct sandbox *box = out->box;
    switch (statement->kind) {
    case STATEMENT_OUTPUT: {
        struct value value = interpret_expression(box, scope, statement->value);
        box->at = statement->at;
        print_value(out, value);
        return FLOW_ON;
    }
    case STATEMENT_SET:
        set_run(box, scope, scope, statement);
        return FLOW_ON;
    case STATEMENT_IF:
        return statements_run(out, scope, branch_choose(box, scope, statement));
    case STATEMENT_FOR:
        return for_run(out, scope, statement);
    case STATEMENT_WITH: {
        struct scope *inner = scope_new(box, scope);
        for (const struct statement *set = statement->assignments; set; set = set->next)
            set_run(box, inner, scope, set);
        return statements_run(out, inner, statement->body);
    }
    default:
        return statement->kind == STATEMENT_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static enum flow statements_run(struct writer *out, struct scope *scope,
                                const struct statement *statement)
{
    sandbox_descend(out->box);
    enum flow flow = FLOW_ON;
    for (; statement && flow == FLOW_ON; statement = statement->next)
        flow = statement_run(out, scope, statement);
    sandbox_ascend(out->box);
    return flow;
}

struct value interpret_body(struct sandbox *box, struct scope *scope, const struct statement *body)
{
    struct writer out = {.box = box};
    statements_run(&out, scope, body);
    return value_string(box, writer_str(&out));
}

static const struct operand *parameter_find(struct sandbox *box,
                                            const struct expression *definition, struct value name)
{
    const struct operand *parameter = definition->operands;
    while (parameter && !value_equals(box, parameter->name, name))
        parameter = parameter->next;
    return parameter;
}

static void positional_bind(struct sandbox *box, struct dict *variables,
                            const struct expression *definition, struct list given)
{
    const struct operand *parameter = definition->operands;
    for (; parameter && given.count; parameter = parameter->next, given.count--)
        dict_set(box, variables, parameter->name, *given.items++);
    if (definition->macro_extras & MACRO_VARARGS)
        dict_set(box, variables, value_string(box, str_of("varargs")),
                 given.count ? value_list_of(box, VALUE_TUPLE, given)
                             : value_list(box, VALUE_TUPLE, 0));
    else if (given.count)
        sandbox_fail(box, "the macro '%.*s' takes at most %zu arguments",
                     STR_QUOTE(definition->value.string->str), definition->operand_count);
}

static void named_bind(struct sandbox *box, struct dict *variables,
                       const struct expression *definition, const struct dict *given)
{
    struct dict *others = NULL;
    if (definition->macro_extras & MACRO_KWARGS) {
        struct value kwargs = value_dict(box, VALUE_DICT, 0);
        dict_set(box, variables, value_string(box, str_of("kwargs")), kwargs);
        others = kwargs.dict;
    }
    for (size_t i = 0; given && i < given->count; i++) {
        struct value name = given->pairs[i].key;
        bool wanted =
            parameter_find(box, definition, name) ||
            (definition->macro_extras & MACRO_CALLER && str_is(name.string->str, "caller"));
        struct dict *into = wanted && !dict_find(box, variables, name) ? variables : others;
        if (!into)
            sandbox_fail(box, "the macro '%.*s' has no use for the argument '%.*s'",
                         STR_QUOTE(definition->value.string->str), STR_QUOTE(name.string->str));
        dict_set(box, into, name, given->pairs[i].value);
    }
}

struct value interpret_macro(struct sandbox *box, const struct macro *macro,
                             const struct arguments *arguments)
{
    const struct expression *definition = macro->definition;
    struct scope *scope = scope_new(box, macro->scope);
    positional_bind(box, scope->variables, definition, arguments->positional);
    named_bind(box, scope->variables, definition, arguments->named);
    for (const struct operand *unset = definition->operands; unset; unset = unset->next) {
        if (dict_find(box, scope->variables, unset->name))
            continue;
        dict_set(box, scope->variables, unset->name, value_undefined(&unset->name.string->str));
        if (unset->expression)
            dict_set(box, scope->variables, unset->name,
                     interpret_expression(box, scope, unset->expression));
    }
    return interpret_body(box, scope, definition->body);
}
