/* In Jinja, a name is undefined from the start of a scope whose first use of it is a `set` outside
 * any `if`, unless an enclosing scope uses it too. So a loop or macro that runs before that `set`
 * does not see the caller's variable. This pass inserts a `set` to undefined at the start of such a
 * scope. */
#include "text/template/syntax/shadowing.h"

struct frame {
    struct sandbox *box;
    const struct frame *parent;
    struct dict *names; /* the names that this scope itself uses */
    const struct statement *body;
    bool has_all_names; /* once true, a visit also enters nested scopes */
};

static struct frame frame_new(struct sandbox *box, const struct frame *parent)
{
    return (struct frame){box, parent, .names = value_dict(box, VALUE_DICT, 2).dict};
}

static bool name_is_used(const struct frame *frame, struct value name)
{
    while (frame && !dict_find(frame->box, frame->names, name))
        frame = frame->parent;
    return frame != NULL;
}

static void name_shadow(struct frame *frame, const struct expression *name)
{
    struct expression *undefined = sandbox_new(frame->box, 1, sizeof *undefined);
    undefined->kind = EXPRESSION_CONSTANT;
    undefined->value = value_undefined(&name->value.string->str);
    struct statement *set = sandbox_new(frame->box, 1, sizeof *set);
    *set = (struct statement){STATEMENT_SET, name->at, name, undefined, .next = frame->body};
    frame->body = set;
}

static void statements_visit(struct frame *frame, const struct statement *statement, bool in_if);
static void expression_visit(struct frame *frame, const struct expression *node);

/* The tree is not shared yet, so `body` may be written. */
static void body_visit(struct frame *frame, const struct statement *const *body)
{
    frame->body = *body;
    statements_visit(frame, *body, false);
    frame->has_all_names = true;
    statements_visit(frame, *body, false);
    *(const struct statement **)body = frame->body;
}

/* Visits a block or a macro. */
static void definition_visit(const struct frame *outer, const struct expression *node)
{
    struct frame inner = frame_new(outer->box, outer);
    for (const struct operand *each = node->operands; each; each = each->next) {
        dict_set(inner.box, inner.names, each->name, value_none());
        expression_visit(&inner, each->expression);
    }
    body_visit(&inner, &node->body);
}

static void expression_visit(struct frame *frame, const struct expression *node)
{
    for (; node; node = node->subject) {
        if (node->kind == EXPRESSION_NAME)
            dict_set(frame->box, frame->names, node->value, value_none());
        sandbox_descend(frame->box);
        if (node->kind != EXPRESSION_BLOCK && node->kind != EXPRESSION_MACRO) {
            for (const struct operand *each = node->operands; each; each = each->next)
                expression_visit(frame, each->expression);
        } else if (frame->has_all_names) {
            definition_visit(frame, node);
        }
        sandbox_ascend(frame->box);
    }
}

static void target_visit(struct frame *frame, const struct expression *target, bool in_if)
{
    if (target->kind == EXPRESSION_NAME && !in_if && !name_is_used(frame, target->value))
        name_shadow(frame, target);
    for (const struct operand *part = target->operands; part; part = part->next)
        target_visit(frame, part->expression, in_if);
    if (target->kind != EXPRESSION_TUPLE)
        expression_visit(frame, target);
}

/* Visits a `for` or a `with`. */
static void inner_scopes_visit(const struct frame *outer, const struct statement *statement)
{
    struct frame inner = frame_new(outer->box, outer);
    expression_visit(&inner, statement->target);
    for (const struct statement *set = statement->assignments; set; set = set->next)
        expression_visit(&inner, set->target);
    body_visit(&inner, &statement->body);
    struct frame otherwise = frame_new(outer->box, outer);
    body_visit(&otherwise, &statement->otherwise);
}

/* Follows elifs without recursing. */
static void branches_visit(struct frame *frame, const struct statement *branch)
{
    do {
        expression_visit(frame, branch->condition);
        statements_visit(frame, branch->body, true);
        branch = branch->otherwise;
    } while (branch && branch->kind == STATEMENT_IF && !branch->next);
    statements_visit(frame, branch, true);
}

static void statements_visit(struct frame *frame, const struct statement *statement, bool in_if)
{
    sandbox_descend(frame->box);
    for (; statement; statement = statement->next) {
        expression_visit(frame, statement->value);
        for (const struct statement *set = statement->assignments; set; set = set->next)
            expression_visit(frame, set->value);
        bool has_scopes = statement->kind == STATEMENT_FOR || statement->kind == STATEMENT_WITH;
        if (statement->kind == STATEMENT_SET)
            target_visit(frame, statement->target, in_if);
        else if (statement->kind == STATEMENT_IF)
            branches_visit(frame, statement);
        else if (has_scopes && frame->has_all_names)
            inner_scopes_visit(frame, statement);
    }
    sandbox_ascend(frame->box);
}

const struct statement *shadowing_apply(struct sandbox *box, const struct statement *body)
{
    struct frame frame = frame_new(box, NULL);
    body_visit(&frame, &body);
    return body;
}
