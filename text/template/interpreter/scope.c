/* Looks up and assigns variables. */
#include "text/template/interpreter/scope.h"

#include "text/template/builtins/builtin.h"

struct scope *scope_new(struct sandbox *box, const struct scope *parent)
{
    struct scope *scope = sandbox_new(box, 1, sizeof *scope);
    *scope = (struct scope){value_dict(box, VALUE_DICT, 2).dict, parent};
    return scope;
}

struct value scope_get(struct sandbox *box, const struct scope *scope, struct value name)
{
    for (; scope; scope = scope->parent) {
        const struct value *found = dict_find(box, scope->variables, name);
        if (found)
            return *found;
    }
    const struct builtin *function = builtin_find_function(name.string->str);
    if (function)
        return builtin_bind(box, function, value_none());
    return value_undefined(&name.string->str);
}

static void tuple_assign(struct sandbox *box, struct scope *scope, const struct expression *targets,
                         struct list values)
{
    if (values.count != targets->operand_count)
        sandbox_fail(box, "cannot unpack %zu values into %zu names", values.count,
                     targets->operand_count);
    sandbox_descend(box);
    for (const struct operand *part = targets->operands; part; part = part->next)
        scope_assign(box, scope, part->expression, *values.items++);
    sandbox_ascend(box);
}

void scope_assign(struct sandbox *box, struct scope *scope, const struct expression *target,
                  struct value value)
{
    box->at = target->at;
    if (target->kind == EXPRESSION_TUPLE) {
        tuple_assign(box, scope, target, value_items(box, value));
    } else if (target->kind == EXPRESSION_ATTRIBUTE) {
        struct value owner = scope_get(box, scope, target->subject->value);
        if (owner.kind != VALUE_NAMESPACE)
            value_refuse(box, owner, "set an attribute of");
        dict_set(box, owner.dict, target->value, value);
    } else {
        dict_set(box, scope->variables, target->value, value);
    }
}
