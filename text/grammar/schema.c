/* Each schema becomes a rule, once, so one that refers to itself simply calls itself. */
#include "text/grammar/schema.h"

#include <math.h>
#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/formats.h"
#include "text/grammar/interner.h"
#include "text/grammar/keywords.h"
#include "text/grammar/number.h"
#include "text/grammar/pattern.h"

enum {
    MOST_ALIASES = 64, /* in a chain */
    /* A larger maximum is taken as this. */
    MOST_CHARACTERS = 1 << 15,
    MOST_ITEMS = 1 << 12,
};

struct task {
    const json_t *schema;
    uint32_t rule;
    bool is_done;
};

struct compiler {
    const struct json_rules *rules;
    struct sketch *sketch;
    const json_t *root;
    struct interner schemas; /* by address */
    struct buffer tasks;
    struct error *error;
};

/* NULL stands for `true`. It returns NULL if memory ran out, and lasts until the next call. */
static struct task *task_of(struct compiler *c, const json_t *schema)
{
    schema = schema ? schema : json_true();
    uint64_t address = (uintptr_t)schema;
    uint32_t number = 0;
    if (!interner_add(&c->schemas, &address, sizeof address, &number))
        c->tasks.failed = true;
    else if (number == c->tasks.size / sizeof(struct task))
        buffer_append(&c->tasks, &(struct task){schema, sketch_node(c->sketch), false},
                      sizeof(struct task));
    c->sketch->edges.failed |= c->tasks.failed;
    return c->tasks.failed ? NULL : (struct task *)c->tasks.bytes + number;
}

static uint32_t then_schema(struct compiler *c, uint32_t from, const json_t *schema)
{
    const struct task *task = task_of(c, schema);
    return task ? sketch_then_call(c->sketch, from, task->rule) : from;
}

static uint32_t count_read(const json_t *schema, const char *name, uint32_t usual, uint32_t most)
{
    const json_t *count = json_object_get(schema, name);
    return count ? (uint32_t)fmin(fmax(json_number_value(count), 0), most) : usual;
}

/* ---- Scalars ---- */

static bool string_add(const struct compiler *c, uint32_t from, const json_t *schema)
{
    const char *format = json_string_value(json_object_get(schema, "format"));
    const char *pattern = json_string_value(json_object_get(schema, "pattern"));
    if (format && pattern)
        return error_set(c->error, TROUPE_UNSUPPORTED,
                         "\"format\" beside \"pattern\" is not supported");
    if (format && !(pattern = format_pattern(format)))
        return error_set(c->error, TROUPE_UNSUPPORTED, "the format \"%.40s\" is not supported",
                         format);
    struct string_form form = {pattern, count_read(schema, "minLength", 0, GRAMMAR_MOST_EDGES),
                               count_read(schema, "maxLength", UINT32_MAX, MOST_CHARACTERS),
                               c->rules->character};
    return pattern_add(c->sketch, from, GRAMMAR_END, form, c->error) ||
           error_wrap(c->error, "pattern");
}

static long double bound_read(const json_t *schema, const char *name, long double usual)
{
    const json_t *bound = json_object_get(schema, name);
    return json_is_integer(bound) ? (long double)json_integer_value(bound)
           : bound                ? json_real_value(bound)
                                  : usual;
}

/* The nearest value to an exclusive bound that is inside it, on the side of `toward`. */
static long double bound_pass(long double bound, double toward, bool is_integer)
{
    if (isinf(bound))
        return bound;
    return is_integer ? nextafterl(bound, toward) : nextafter((double)bound, toward);
}

static bool numeric_add(const struct compiler *c, uint32_t from, const json_t *schema,
                        bool is_integer)
{
    long double above =
        bound_pass(bound_read(schema, "exclusiveMinimum", -INFINITY), INFINITY, is_integer);
    long double below =
        bound_pass(bound_read(schema, "exclusiveMaximum", INFINITY), -INFINITY, is_integer);
    const json_t *step = json_object_get(schema, "multipleOf");
    if (step && json_number_value(step) <= 0)
        return error_set(c->error, TROUPE_INVALID, "multipleOf must be above 0");
    struct number_form form = {is_integer, fmaxl(above, bound_read(schema, "minimum", -INFINITY)),
                               fminl(below, bound_read(schema, "maximum", INFINITY)),
                               json_number_value(step)};
    return number_add(c->sketch, from, GRAMMAR_END, form, c->error);
}

static void literals_add(const struct compiler *c, uint32_t from, const json_t *schema,
                         unsigned kinds)
{
    const json_t *list = json_object_get(schema, "enum");
    const json_t *only = json_object_get(schema, "const");
    for (size_t i = 0; i < (list ? json_array_size(list) : 1); i++) {
        const json_t *value = list ? json_array_get(list, i) : only;
        if (kinds_include(kinds, value) && (!only || json_equal(value, only)))
            sketch_skip(c->sketch, json_then_value(c->rules, from, value), GRAMMAR_END);
    }
}

/* ---- Arrays and objects ---- */

static void closing_add(const struct compiler *c, uint32_t from, char sign)
{
    sketch_bytes(c->sketch, from, GRAMMAR_END, (uint8_t)sign, (uint8_t)sign);
}

static void array_add(struct compiler *c, uint32_t from, const json_t *schema)
{
    const json_t *leading = json_object_get(schema, "prefixItems");
    uint32_t least = count_read(schema, "minItems", 0, GRAMMAR_MOST_EDGES);
    uint32_t most = count_read(schema, "maxItems", UINT32_MAX, MOST_ITEMS);
    size_t distinct = most < UINT32_MAX ? most : MAX(least, json_array_size(leading) + 1);
    uint32_t before = json_then_sign(c->rules, from, "[");
    if (least == 0)
        closing_add(c, before, ']');
    for (size_t count = 1; count <= distinct && !sketch_has_failed(c->sketch); count++) {
        const json_t *item = json_array_get(leading, count - 1);
        uint32_t entry = sketch_node(c->sketch);
        sketch_skip(c->sketch, before, entry);
        uint32_t after = then_schema(c, entry, item ? item : json_object_get(schema, "items"));
        if (count >= least)
            closing_add(c, json_then_space(c->rules, after), ']');
        before = json_then_sign(c->rules, after, ",");
        if (count == distinct && most == UINT32_MAX)
            sketch_skip(c->sketch, before, entry);
    }
}

static bool names_include(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    }
    return false;
}

/* Where an object has got to. */
struct members {
    uint32_t next;    /* any member from here on may start */
    uint32_t closing; /* it may end here, if no member that is required follows */
};

static struct members member_add(struct compiler *c, struct members at, const char *name,
                                 const json_t *schema, bool is_required)
{
    uint32_t after = then_schema(c, json_then_key(c->rules, at.next, name), schema);
    struct members then = {json_then_sign(c->rules, after, ","), json_then_space(c->rules, after)};
    if (!is_required) {
        sketch_skip(c->sketch, at.next, then.next);
        sketch_skip(c->sketch, at.closing, then.closing);
    }
    return then;
}

static void map_add(struct compiler *c, uint32_t before, const json_t *values)
{
    uint32_t entry = sketch_node(c->sketch);
    sketch_skip(c->sketch, before, entry);
    uint32_t key = sketch_then_text(c->sketch, entry, "\"");
    sketch_call(c->sketch, key, key, c->rules->character);
    uint32_t after = then_schema(c, json_then_sign(c->rules, key, "\":"), values);
    sketch_skip(c->sketch, json_then_sign(c->rules, after, ","), entry);
    closing_add(c, json_then_space(c->rules, after), '}');
}

static bool object_add(struct compiler *c, uint32_t from, const json_t *schema)
{
    json_t *properties = json_object_get(schema, "properties");
    const json_t *required = json_object_get(schema, "required");
    const json_t *others = json_object_get(schema, "additionalProperties");
    if (json_array_size(required) > MOST_ITEMS)
        return error_set(c->error, TROUPE_UNSUPPORTED, "\"required\" lists over %d", MOST_ITEMS);
    for (size_t i = 0; i < json_array_size(required); i++) {
        if (!json_is_string(json_array_get(required, i)))
            return error_set(c->error, TROUPE_INVALID, "\"required\" must list strings");
    }
    uint32_t opened = json_then_sign(c->rules, from, "{");
    struct members at = {opened, opened};
    const char *name;
    json_t *member;
    json_object_foreach(properties, name, member)
    {
        if (!sketch_has_failed(c->sketch))
            at = member_add(c, at, name, member, names_include(required, name));
    }
    for (size_t i = 0; i < json_array_size(required); i++) {
        name = json_string_value(json_array_get(required, i));
        if (!json_object_get(properties, name))
            at = member_add(c, at, name, others, true);
    }
    closing_add(c, at.closing, '}');
    if (!properties && json_array_size(required) == 0)
        map_add(c, opened, others);
    return true;
}

/* ---- Whole schemas ---- */

static bool kinds_add(struct compiler *c, uint32_t rule, const json_t *schema, unsigned kinds)
{
    if (json_object_get(schema, "enum") || json_object_get(schema, "const")) {
        literals_add(c, rule, schema, kinds);
        return true;
    }
    const json_t *constants[] = {json_null(), json_true(), json_false()};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (kinds_include(kinds, constants[i]))
            sketch_skip(c->sketch, json_then_value(c->rules, rule, constants[i]), GRAMMAR_END);
    }
    if (kinds & KIND_ARRAY)
        array_add(c, rule, schema);
    return (!(kinds & KIND_OBJECT) || object_add(c, rule, schema)) &&
           (!(kinds & KIND_STRING) || string_add(c, rule, schema)) &&
           (!(kinds & (KIND_INTEGER | KIND_NUMBER)) ||
            numeric_add(c, rule, schema, !(kinds & KIND_NUMBER)));
}

/* An alias is compiled at once, so one that leads back to itself is seen to go too deep.
 * NOLINTNEXTLINE(misc-no-recursion) */
static bool task_run(struct compiler *c, const json_t *schema, uint32_t depth, uint32_t *rule)
{
    struct task *task = task_of(c, schema);
    if (!task)
        return error_no_memory(c->error);
    *rule = task->rule;
    if (task->is_done)
        return true;
    unsigned kinds;
    if (!keywords_check(schema, &kinds, c->error))
        return false;
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    const json_t *all = json_object_get(schema, "allOf");
    const json_t *aliases = all ? all : json_object_get(schema, "anyOf");
    if (all && json_array_size(all) != 1)
        return error_set(c->error, TROUPE_UNSUPPORTED,
                         "\"allOf\" is supported with one schema only");
    if (depth > MOST_ALIASES)
        return error_set(c->error, TROUPE_INVALID,
                         "a $ref leads to itself, with no array or object between");
    for (size_t i = 0; i < (reference ? 1 : json_array_size(aliases)); i++) {
        const json_t *alias =
            reference ? reference_follow(c->root, reference, c->error) : json_array_get(aliases, i);
        uint32_t alias_rule;
        if (!alias || !task_run(c, alias, depth + 1, &alias_rule))
            return false;
        sketch_call(c->sketch, *rule, GRAMMAR_END, alias_rule);
    }
    task = task_of(c, schema);
    if (task)
        task->is_done = true;
    return reference || aliases || kinds_add(c, *rule, schema, kinds);
}

bool schema_compile(const struct json_rules *rules, const json_t *schema, uint32_t *rule,
                    struct error *error)
{
    const troupe_allocator *allocator = rules->sketch->edges.allocator;
    struct compiler c = {
        rules, rules->sketch, schema, interner_empty(allocator), {.allocator = allocator}, error};
    bool is_compiled = task_run(&c, schema, 0, rule);
    for (size_t i = 1;
         is_compiled && !sketch_has_failed(c.sketch) && i < c.tasks.size / sizeof(struct task); i++)
        is_compiled = task_run(&c, ((struct task *)c.tasks.bytes)[i].schema, 0, &(uint32_t){0});
    interner_free(&c.schemas);
    buffer_free(&c.tasks);
    return is_compiled;
}
