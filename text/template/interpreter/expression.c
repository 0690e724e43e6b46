/* Evaluates expressions. Each node sets the sandbox's position after its parts are evaluated and
 * before its own work, so an error points at the operator or name that caused it. */
#include "text/template/interpreter/interpreter.h"
#include "text/template/values/access.h"

typedef struct value evaluate_fn(struct sandbox *box, const struct scope *scope,
                                 const struct expression *node);

static struct value subject_evaluate(struct sandbox *box, const struct scope *scope,
                                     const struct expression *node)
{
    struct value subject = interpret_expression(box, scope, node->subject);
    box->at = node->at;
    return subject;
}

static void operands_evaluate(struct sandbox *box, const struct scope *scope,
                              const struct expression *node, struct value *values)
{
    for (const struct operand *operand = node->operands; operand; operand = operand->next)
        *values++ = interpret_expression(box, scope, operand->expression);
    box->at = node->at;
}

static struct value name_evaluate(struct sandbox *box, const struct scope *scope,
                                  const struct expression *node)
{
    return scope_get(box, scope, node->value);
}

static struct value list_evaluate(struct sandbox *box, const struct scope *scope,
                                  const struct expression *node)
{
    enum value_kind kind = node->kind == EXPRESSION_LIST ? VALUE_LIST : VALUE_TUPLE;
    struct value list = value_list(box, kind, node->operand_count);
    operands_evaluate(box, scope, node, list.list->items);
    list.list->count = node->operand_count;
    return list;
}

static struct value dict_evaluate(struct sandbox *box, const struct scope *scope,
                                  const struct expression *node)
{
    const struct list *parts = list_evaluate(box, scope, node).list;
    struct value dict = value_dict(box, VALUE_DICT, parts->count / 2);
    for (size_t i = 0; i < parts->count; i += 2)
        dict_set(box, dict.dict, parts->items[i], parts->items[i + 1]);
    return dict;
}

static struct value attribute_evaluate(struct sandbox *box, const struct scope *scope,
                                       const struct expression *node)
{
    return access_attribute(box, subject_evaluate(box, scope, node), node->value);
}

static struct value subscript_evaluate(struct sandbox *box, const struct scope *scope,
                                       const struct expression *node)
{
    struct value owner = subject_evaluate(box, scope, node);
    struct value keys[3] = {0};
    operands_evaluate(box, scope, node, keys);
    if (node->kind == EXPRESSION_SLICE)
        return access_slice(box, owner, keys);
    return access_item(box, owner, keys[0]);
}

static void named_add(struct sandbox *box, struct arguments *arguments, struct value name,
                      struct value value)
{
    struct str text = value_as_str(box, name);
    if (!arguments->named)
        arguments->named = value_dict(box, VALUE_DICT, 2).dict;
    if (dict_find(box, arguments->named, name))
        sandbox_fail(box, "the argument '%.*s' is given twice", STR_QUOTE(text));
    dict_set(box, arguments->named, name, value);
}

/* `room` is how many plain arguments may still follow. */
static void argument_add(struct sandbox *box, struct arguments *arguments,
                         const struct operand *operand, struct value value, size_t room)
{
    struct list *positional = &arguments->positional;
    if (operand->role == OPERAND_PLAIN) {
        positional->items[positional->count++] = value;
    } else if (operand->role == OPERAND_NAMED) {
        named_add(box, arguments, operand->name, value);
    } else if (operand->role == OPERAND_SPREAD) {
        struct list more = value_items(box, value);
        struct value *all = sandbox_new(box, positional->count + more.count + room, sizeof *all);
        memcpy(all, positional->items, positional->count * sizeof *all);
        memcpy(all + positional->count, more.items, more.count * sizeof *all);
        *positional = (struct list){all, positional->count + more.count};
    } else if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.dict->count; i++)
            named_add(box, arguments, value.dict->pairs[i].key, value.dict->pairs[i].value);
    } else {
        value_refuse(box, value, "take named arguments from");
    }
}

static void arguments_evaluate(struct sandbox *box, const struct scope *scope,
                               const struct expression *node, struct arguments *arguments)
{
    *arguments = (struct arguments){0};
    if (!node->operands)
        return;
    arguments->positional.items = sandbox_new(box, node->operand_count, sizeof(struct value));
    for (const struct operand *operand = node->operands; operand; operand = operand->next) {
        struct value value = interpret_expression(box, scope, operand->expression);
        argument_add(box, arguments, operand, value, node->operand_count);
    }
    box->at = node->at;
}

static struct value call_evaluate(struct sandbox *box, const struct scope *scope,
                                  const struct expression *node)
{
    struct value callee = subject_evaluate(box, scope, node);
    struct arguments arguments;
    arguments_evaluate(box, scope, node, &arguments);
    if (callee.kind == VALUE_MACRO)
        return interpret_macro(box, callee.macro, &arguments);
    if (callee.kind == VALUE_UNDEFINED && node->subject->kind == EXPRESSION_ATTRIBUTE)
        sandbox_fail(box, "there is no method '%.*s' for this value, and none that changes one",
                     STR_QUOTE(node->subject->value.string->str));
    if (callee.kind != VALUE_FUNCTION)
        value_refuse(box, callee, "call");
    return builtin_call(box, callee.function->builtin, callee.function->self, &arguments);
}

static struct value builtin_evaluate(struct sandbox *box, const struct scope *scope,
                                     const struct expression *node)
{
    struct value subject = subject_evaluate(box, scope, node);
    if (!node->builtin)
        builtin_refuse(box, node->kind == EXPRESSION_TEST ? "test" : "filter",
                       node->value.string->str);
    struct arguments arguments;
    arguments_evaluate(box, scope, node, &arguments);
    return builtin_call(box, node->builtin, subject, &arguments);
}

static struct value unary_evaluate(struct sandbox *box, const struct scope *scope,
                                   const struct expression *node)
{
    struct value subject = subject_evaluate(box, scope, node);
    if (node->kind == EXPRESSION_NOT)
        return value_boolean(!value_is_true(subject));
    return operator_sign(box, subject, node->kind == EXPRESSION_MINUS);
}

/* a < b < c is a < b and b < c. */
static struct value chain_evaluate(struct sandbox *box, const struct scope *scope,
                                   const struct expression *node)
{
    struct value left = interpret_expression(box, scope, node->subject);
    for (const struct operand *link = node->operands; link; link = link->next) {
        enum precedence precedence = operator_syntax[link->operation].precedence;
        bool logical = precedence < PRECEDENCE_NOT;
        if (logical && value_is_true(left) == (link->operation == OPERATION_OR))
            break;
        struct value right = interpret_expression(box, scope, link->expression);
        box->at = link->at;
        left = logical ? right : operator_apply(box, link->operation, left, right);
        if (precedence == PRECEDENCE_COMPARISON && link->next) {
            if (!value_is_true(left))
                break;
            left = right;
        }
    }
    return left;
}

static struct value conditional_evaluate(struct sandbox *box, const struct scope *scope,
                                         const struct expression *node)
{
    const struct operand *condition = node->operands;
    bool holds = value_is_true(interpret_expression(box, scope, condition->expression));
    return interpret_expression(box, scope, holds ? node->subject : condition->next->expression);
}

static struct value block_evaluate(struct sandbox *box, const struct scope *scope,
                                   const struct expression *node)
{
    return interpret_body(box, scope_new(box, scope), node->body);
}

static struct value macro_evaluate(struct sandbox *box, const struct scope *scope,
                                   const struct expression *node)
{
    struct macro *macro = sandbox_new(box, 1, sizeof *macro);
    *macro = (struct macro){node, scope};
    return (struct value){.kind = VALUE_MACRO, .macro = macro};
}

static evaluate_fn *const evaluators[] = {
    [EXPRESSION_NAME] = name_evaluate,
    [EXPRESSION_LIST] = list_evaluate,
    [EXPRESSION_TUPLE] = list_evaluate,
    [EXPRESSION_DICT] = dict_evaluate,
    [EXPRESSION_ATTRIBUTE] = attribute_evaluate,
    [EXPRESSION_ITEM] = subscript_evaluate,
    [EXPRESSION_SLICE] = subscript_evaluate,
    [EXPRESSION_CALL] = call_evaluate,
    [EXPRESSION_FILTER] = builtin_evaluate,
    [EXPRESSION_TEST] = builtin_evaluate,
    [EXPRESSION_NOT] = unary_evaluate,
    [EXPRESSION_MINUS] = unary_evaluate,
    [EXPRESSION_PLUS] = unary_evaluate,
    [EXPRESSION_CHAIN] = chain_evaluate,
    [EXPRESSION_CONDITIONAL] = conditional_evaluate,
    [EXPRESSION_BLOCK] = block_evaluate,
    [EXPRESSION_MACRO] = macro_evaluate,
};

struct value interpret_expression(struct sandbox *box, const struct scope *scope,
                                  const struct expression *expression)
{
    box->at = expression->at;
    sandbox_descend(box);
    struct value value = expression->value;
    if (expression->kind != EXPRESSION_CONSTANT)
        value = evaluators[expression->kind](box, scope, expression);
    sandbox_ascend(box);
    return value;
}
