/* Each schema becomes a rule, once, so one that refers to itself simply calls itself. */
#include "text/grammar/schema/schema.h"

#include <math.h>
#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/interner.h"
#include "text/grammar/pattern/pattern.h"
#include "text/grammar/schema/formats.h"
#include "text/grammar/schema/keywords.h"
#include "text/grammar/schema/literal.h"
#include "text/grammar/schema/number.h"
#include "text/grammar/schema/object.h"
#include "text/grammar/schema/reference.h"

enum {
    MAX_ALIASES = 64, /* the longest chain of $ref, anyOf and allOf */
};

struct task {
    const json_t *schema;
    uint32_t rule;
    bool is_done;
};

struct compiler {
    const struct json_rules *rules;
    struct grammar_builder *builder;
    const json_t *root;
    struct interner schemas; /* by address */
    struct buffer tasks;
    struct error *error;
};

/* A NULL schema stands for `true`. Returns NULL if memory ran out. The pointer is valid until the
 * next call. */
static struct task *task_of(struct compiler *c, const json_t *schema)
{
    schema = schema ? schema : json_true();
    uint64_t address = (uintptr_t)schema;
    uint32_t number = 0;
    if (!interner_add(&c->schemas, &address, sizeof address, &number))
        c->tasks.failed = true;
    else if (number == c->tasks.size / sizeof(struct task))
        buffer_append(&c->tasks, &(struct task){schema, builder_node(c->builder), false},
                      sizeof(struct task));
    c->builder->edges.failed |= c->tasks.failed;
    return c->tasks.failed ? NULL : (struct task *)c->tasks.bytes + number;
}

static uint32_t rule_of(struct compiler *c, const json_t *schema)
{
    const struct task *task = task_of(c, schema);
    return task ? task->rule : GRAMMAR_END;
}

struct counts {
    uint32_t min;
    uint32_t max;
};

/* No output can reach a maximum of COUNT_UNLIMITED or more. */
static bool counts_read(const struct compiler *c, const json_t *schema, const char *min_name,
                        const char *max_name, struct counts *counts)
{
    double min = fmax(json_number_value(json_object_get(schema, min_name)), 0);
    const json_t *max = json_object_get(schema, max_name);
    if (min > GRAMMAR_MAX_NEEDED)
        return error_set(c->error, TROUPE_UNSUPPORTED, "\"%s\" is too large. It may be at most %d",
                         min_name, GRAMMAR_MAX_NEEDED);
    counts->min = (uint32_t)min;
    counts->max = (uint32_t)fmin(max ? fmax(json_number_value(max), 0) : INFINITY, COUNT_UNLIMITED);
    return true;
}

/* ---- Scalars ---- */

static bool string_add(const struct compiler *c, uint32_t from, const json_t *schema)
{
    const char *name = json_string_value(json_object_get(schema, "format"));
    const char *pattern = json_string_value(json_object_get(schema, "pattern"));
    if (name && pattern)
        return error_set(c->error, TROUPE_UNSUPPORTED,
                         "\"format\" beside \"pattern\" is not supported");
    if (pattern && strlen(pattern) < json_string_length(json_object_get(schema, "pattern")))
        return error_set(
            c->error, TROUPE_UNSUPPORTED,
            "a pattern may not hold a NUL. Write it as the pattern's own escape, \\x00");
    const struct format *format = name ? format_find(name) : NULL;
    if (name && !format)
        return error_set(c->error, TROUPE_UNSUPPORTED, "the format \"%.40s\" is not supported",
                         name);
    struct counts lengths;
    if (!counts_read(c, schema, "minLength", "maxLength", &lengths))
        return false;
    struct string_form form = {format ? format->pattern : pattern, lengths.min,
                               format ? MIN(lengths.max, format->max_length) : lengths.max,
                               c->rules->character};
    uint32_t rule;
    if (!pattern_compile(c->builder, form, &rule, c->error))
        return error_wrap(c->error, "pattern");
    builder_call(c->builder, from, GRAMMAR_END, rule);
    return true;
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
    uint32_t rule;
    if (!number_compile(c->builder, form, &rule, c->error))
        return false;
    builder_call(c->builder, from, GRAMMAR_END, rule);
    return true;
}

static void literals_add(const struct compiler *c, uint32_t from, const json_t *schema,
                         unsigned kinds)
{
    const json_t *list = json_object_get(schema, "enum");
    const json_t *only = json_object_get(schema, "const");
    for (size_t i = 0; i < (list ? json_array_size(list) : 1) && !builder_has_failed(c->builder);
         i++) {
        const json_t *value = list ? json_array_get(list, i) : only;
        if (kinds_include(kinds, value) && (!only || json_equal(value, only)))
            literal_add(c->rules, from, value);
    }
}

/* ---- Arrays and objects ---- */

static void array_close(const struct compiler *c, uint32_t from)
{
    builder_bytes(c->builder, from, GRAMMAR_END, ']', ']');
}

/* One item or more, within the counts. */
static void items_add(struct compiler *c, uint32_t from, const json_t *item, struct counts counts)
{
    struct grammar_builder *builder = c->builder;
    uint32_t before = builder_then_counter(builder, from, MAX(counts.min, 1) - 1,
                                           counts.max - (counts.max != COUNT_UNLIMITED));
    uint32_t after = builder_then_value(builder, before, rule_of(c, item));
    array_close(c, json_then_space(c->rules, builder_then(builder, after, EDGE_IF_ENOUGH, 0)));
    builder_skip(builder,
                 json_then_sign(c->rules, builder_then(builder, after, EDGE_COUNT, 0), ","),
                 before);
}

static bool array_add(struct compiler *c, uint32_t from, const json_t *schema)
{
    const json_t *leading = json_object_get(schema, "prefixItems");
    struct counts left;
    if (!counts_read(c, schema, "minItems", "maxItems", &left))
        return false;
    if (left.min > left.max)
        return true;
    uint32_t before = json_then_sign(c->rules, from, "[");
    if (left.min == 0)
        array_close(c, before);
    for (size_t i = 0;
         i < json_array_size(leading) && left.max > 0 && !builder_has_failed(c->builder); i++) {
        uint32_t after =
            builder_then_value(c->builder, before, rule_of(c, json_array_get(leading, i)));
        left.min -= left.min > 0;
        left.max -= left.max != COUNT_UNLIMITED;
        if (left.min == 0)
            array_close(c, json_then_space(c->rules, after));
        before = json_then_sign(c->rules, after, ",");
    }
    if (left.max > 0)
        items_add(c, before, json_object_get(schema, "items"), left);
    return true;
}

static bool required_read(const struct compiler *c, const json_t *list, struct interner *names)
{
    for (size_t i = 0; i < json_array_size(list) && builder_spend(c->builder, EFFORT_PER_EDGE);
         i++) {
        const json_t *name = json_array_get(list, i);
        if (!json_is_string(name) || strlen(json_string_value(name)) < json_string_length(name))
            return error_set(c->error, TROUPE_INVALID,
                             "\"required\" must list strings, with no NUL in them");
        if (!interner_add(names, json_string_value(name), json_string_length(name) + 1,
                          &(uint32_t){0}))
            return error_no_memory(c->error);
    }
    return true;
}

/* Lists the members of `properties`, and then any that only `required` names. */
static void members_list(struct compiler *c, const json_t *schema, struct interner *required,
                         struct buffer *members)
{
    json_t *properties = json_object_get(schema, "properties");
    uint32_t required_count = required->count;
    const char *name;
    json_t *value;
    json_object_foreach(properties, name, value)
    {
        uint32_t number = 0;
        members->failed |= !interner_add(required, name, strlen(name) + 1, &number);
        if (members->failed || builder_has_failed(c->builder))
            return;
        struct member member = {name, rule_of(c, value),
                                number < required_count ? MEMBER_REQUIRED_IN_ORDER
                                                        : MEMBER_OPTIONAL};
        buffer_append(members, &member, sizeof member);
    }
    const json_t *others = json_object_get(schema, "additionalProperties");
    for (uint32_t i = 0; i < required_count; i++) {
        name = interner_entry(required, i)->key;
        if (!json_object_get(properties, name))
            buffer_append(members,
                          &(struct member){name, rule_of(c, others), MEMBER_REQUIRED_IN_ORDER},
                          sizeof(struct member));
    }
}

static bool members_add(struct compiler *c, uint32_t from, const json_t *schema)
{
    const json_t *others = json_object_get(schema, "additionalProperties");
    bool is_open = others ? !json_is_false(others)
                          : json_object_size(json_object_get(schema, "properties")) == 0;
    struct interner required = interner_empty(c->tasks.allocator);
    struct buffer members = {.allocator = c->tasks.allocator};
    bool is_read = required_read(c, json_object_get(schema, "required"), &required);
    if (is_read) {
        members_list(c, schema, &required, &members);
        object_add(c->rules, from, &members, is_open ? rule_of(c, others) : NO_OTHER_MEMBERS);
    }
    buffer_free(&members);
    interner_free(&required);
    return is_read;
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
            literal_add(c->rules, rule, constants[i]);
    }
    return (!(kinds & KIND_ARRAY) || array_add(c, rule, schema)) &&
           (!(kinds & KIND_OBJECT) || members_add(c, rule, schema)) &&
           (!(kinds & KIND_STRING) || string_add(c, rule, schema)) &&
           (!(kinds & KIND_NUMBER) || numeric_add(c, rule, schema, !(kinds & KIND_FRACTION)));
}

/* An alias is compiled at once, so one that leads back to itself is seen to go too deep.
 * NOLINTNEXTLINE(misc-no-recursion) */
static bool task_run(struct compiler *c, const json_t *schema, uint32_t depth, uint32_t *rule)
{
    struct task *task = task_of(c, schema);
    if (!task)
        return error_no_memory(c->error);
    *rule = task->rule;
    if (task->is_done || builder_has_failed(c->builder))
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
    if (depth > MAX_ALIASES)
        return error_set(c->error, TROUPE_INVALID,
                         "a $ref leads to itself, with no array or object between");
    for (size_t i = 0; i < (reference ? 1 : json_array_size(aliases)); i++) {
        const json_t *alias =
            reference ? reference_follow(c->root, reference, c->error) : json_array_get(aliases, i);
        uint32_t alias_rule;
        if (!alias || !task_run(c, alias, depth + 1, &alias_rule))
            return false;
        builder_call(c->builder, *rule, GRAMMAR_END, alias_rule);
    }
    task = task_of(c, schema);
    if (task)
        task->is_done = true;
    return reference || aliases || kinds_add(c, *rule, schema, kinds);
}

static bool exact_compile(const struct json_rules *rules, const json_t *root, const json_t *schema,
                          uint32_t *rule, struct error *error)
{
    const troupe_allocator *allocator = rules->builder->edges.allocator;
    struct compiler c = {
        rules, rules->builder, root, interner_empty(allocator), {.allocator = allocator}, error};
    bool is_compiled = task_run(&c, schema, 0, rule);
    for (size_t i = 1;
         is_compiled && !builder_has_failed(c.builder) && i < c.tasks.size / sizeof(struct task);
         i++)
        is_compiled = task_run(&c, ((struct task *)c.tasks.bytes)[i].schema, 0, &(uint32_t){0});
    interner_free(&c.schemas);
    buffer_free(&c.tasks);
    return is_compiled;
}

static bool is_enforceable(const troupe_allocator *allocator, const json_t *root,
                           const json_t *schema)
{
    struct grammar_builder builder = builder_empty(allocator, GRAMMAR_MAX_EDGES / 8);
    struct json_rules rules = json_rules_make(&builder);
    struct arena arena = {.allocator = allocator};
    struct error error;
    uint32_t rule;
    bool is_compiled = exact_compile(&rules, root, schema, &rule, &error) &&
                       builder_finish(&builder, rule, &arena, &error);
    arena_free(&arena);
    builder_free(&builder);
    return is_compiled;
}

bool schema_compile_target(const struct json_rules *rules, struct schema_target target,
                           uint32_t *rule, struct error *error)
{
    struct grammar_builder *builder = rules->builder;
    if (target.raw_end)
        return error_set(error, TROUPE_UNSUPPORTED, "a string without quotes is not supported");
    const json_t *schema = target.root;
    if (target.property)
        schema = json_object_get(json_object_get(schema, "properties"), target.property);
    if (schema && (target.mode == SCHEMA_EXACT ||
                   is_enforceable(builder->edges.allocator, target.root, schema)))
        return exact_compile(rules, target.root, schema, rule, error);
    json_t *any = target.kinds == KIND_OBJECT ? json_pack("{ss}", "type", "object") : json_true();
    bool is_compiled = any ? exact_compile(rules, any, any, rule, error) : error_no_memory(error);
    json_decref(any);
    return is_compiled;
}

bool schema_properties_list(const json_t *root, struct arena *arena,
                            struct schema_properties *properties)
{
    json_t *listed = json_object_get(root, "properties");
    const json_t *required = json_object_get(root, "required");
    struct schema_property *list = arena_new(arena, json_object_size(listed), sizeof *list);
    if (!list)
        return false;
    *properties =
        (struct schema_properties){list, 0, json_object_size(listed) ? 0 : KIND_ANY, true};
    const char *name;
    json_t *value;
    json_object_foreach(listed, name, value)
    {
        struct schema_property *property = &list[properties->count++];
        struct error error;
        property->name = name;
        if (!keywords_check(value, &property->kinds, &error))
            property->kinds = KIND_ANY;
        for (size_t i = 0; i < json_array_size(required); i++) {
            const char *each = json_string_value(json_array_get(required, i));
            property->is_required |= each && strcmp(each, name) == 0;
        }
    }
    return true;
}
