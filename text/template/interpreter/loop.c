/* Steps through a loop's items. As in Jinja, a loop's condition is tested on an item only when the
 * loop, or a look-ahead such as loop.last, reaches that item. So the condition sees what earlier
 * iterations have set. */
#include "text/template/interpreter/loop.h"

#include "text/template/interpreter/interpreter.h"

static const struct string loop_name = {.str = {.bytes = "loop", .size = 4}};

struct loop {
    const struct statement *statement;
    struct scope *condition_scope;
    struct list untried;
    struct list items; /* the items that have met the condition */
    size_t iteration;  /* counts from 1 */
    struct value last_changed;
};

struct loop *loop_start(struct sandbox *box, const struct scope *outer,
                        const struct statement *statement)
{
    struct value iterable = interpret_expression(box, outer, statement->value);
    box->at = statement->value->at;
    struct loop *loop = sandbox_new(box, 1, sizeof *loop);
    loop->statement = statement;
    loop->items = value_items(box, iterable);
    if (statement->condition) {
        loop->condition_scope = scope_new(box, outer);
        loop->untried = loop->items;
        loop->items = *value_list(box, VALUE_LIST, loop->untried.count).list;
    }
    return loop;
}

/* Whether the loop has at least `count` iterations. */
static bool loop_reaches(struct sandbox *box, struct loop *loop, size_t count)
{
    while (loop->items.count < count && loop->untried.count) {
        struct value item = *loop->untried.items++;
        loop->untried.count--;
        struct scope *scope = loop->condition_scope;
        scope_assign(box, scope, loop->statement->target, item);
        if (value_is_true(interpret_expression(box, scope, loop->statement->condition)))
            loop->items.items[loop->items.count++] = item;
    }
    return loop->items.count >= count;
}

static int64_t loop_length(struct sandbox *box, struct loop *loop)
{
    loop_reaches(box, loop, SIZE_MAX);
    return (int64_t)loop->items.count;
}

bool loop_advance(struct sandbox *box, struct loop *loop, struct scope *scope)
{
    if (!loop_reaches(box, loop, loop->iteration + 1))
        return false;
    scope->variables->count = 0;
    scope_assign(box, scope, loop->statement->target, loop->items.items[loop->iteration++]);
    dict_set(box, scope->variables, (struct value){.kind = VALUE_STRING, .string = &loop_name},
             (struct value){.kind = VALUE_LOOP, .loop = loop});
    return true;
}

struct value loop_attribute(struct sandbox *box, struct loop *loop, const struct str *name)
{
    int64_t iteration = (int64_t)loop->iteration;
    if (str_is(*name, "index"))
        return value_integer(iteration);
    if (str_is(*name, "index0"))
        return value_integer(iteration - 1);
    if (str_is(*name, "first"))
        return value_boolean(iteration == 1);
    if (str_is(*name, "last"))
        return value_boolean(!loop_reaches(box, loop, iteration + 1));
    if (str_is(*name, "length"))
        return value_integer(loop_length(box, loop));
    if (str_is(*name, "revindex"))
        return value_integer(loop_length(box, loop) - iteration + 1);
    if (str_is(*name, "revindex0"))
        return value_integer(loop_length(box, loop) - iteration);
    if (str_is(*name, "previtem") && iteration > 1)
        return loop->items.items[iteration - 2];
    if (str_is(*name, "nextitem") && loop_reaches(box, loop, iteration + 1))
        return loop->items.items[iteration];
    if (str_is(*name, "depth") || str_is(*name, "depth0"))
        return value_integer(str_is(*name, "depth"));
    return value_undefined(name);
}

static struct value loop_cycle(const struct call *call)
{
    struct list choices = call->rest.positional;
    if (choices.count == 0)
        sandbox_fail(call->box, "loop.cycle needs something to cycle through");
    return choices.items[(call->self.loop->iteration - 1) % choices.count];
}

static struct value loop_changed(const struct call *call)
{
    struct value now = value_list_of(call->box, VALUE_TUPLE, call->rest.positional);
    bool changed = !value_equals(call->box, now, call->self.loop->last_changed);
    call->self.loop->last_changed = now;
    return value_boolean(changed);
}

const struct builtin builtin_loop_methods[] = {
    {"changed(*)", loop_changed},
    {"cycle(*)", loop_cycle},
    {0},
};
