/* Works through the conjunctions that a target leads to, and gives each kind of each term its
 * edges. */
#include "text/grammar/schema/compiler.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/schema/decimal.h"
#include "text/grammar/schema/literal.h"
#include "text/grammar/schema/terms/members.h"

enum {
    /* A pattern with more ways is left out alone. Otherwise it might relax the whole grammar. */
    LENIENT_MAX_WAYS = 4096,
};

struct task {
    uint32_t conjunction;
    uint32_t rule;
};

/* ---- Refusals ---- */

static bool place_prepend(const struct compiler *c, const json_t *schema, enum keyword keyword)
{
    enum {
        MAX_SHOWN = ERROR_MESSAGE_BYTES / 2
    };
    struct buffer pointer = builder_buffer(c->builder);
    pointer_append(c->reader->root, schema, &pointer);
    if (pointer.failed)
        *c->error = error_out_of_memory;
    else
        error_prepend(c->error, "at \"#%.*s%s%s\"", MAX_SHOWN, pointer.size ? pointer.bytes : "",
                      keyword == KEYWORD_NONE ? "" : "/", keyword_name(keyword));
    buffer_free(&pointer);
    return false;
}

bool compiler_waive(struct compiler *c, const struct constraint *constraint, const char *why)
{
    if (!c->is_exact || builder_has_failed(c->builder))
        return true;
    bool is_fault = constraint->kind == CONSTRAINT_FAULT;
    error_format(c->error, is_fault ? (troupe_status)constraint->number : TROUPE_UNSUPPORTED, NULL,
                 "%s", why);
    return place_prepend(c, constraint->schema, constraint->keyword);
}

bool compiler_waive_faults(struct compiler *c, struct term term, unsigned kinds)
{
    const struct constraint *fault =
        list_find(c->reader, term.constraints, CONSTRAINT_FAULT, kinds);
    return !fault || compiler_waive(c, fault, fault->text);
}

bool compiler_waive_exclusions(struct compiler *c, struct term term, enum json_kind kind)
{
    FOR_EACH_CONSTRAINT (each, c->reader, term.constraints) {
        if (each->kind != CONSTRAINT_LITERALS)
            continue;
        const json_t *values = keyword_value(each->schema, each->keyword);
        size_t count = literals_count(each->schema, each->keyword);
        for (size_t i = 0; i < count && reader_step(c->reader); i++) {
            const json_t *value = literal_at(values, each->keyword, i);
            if (kind_of(value) == kind)
                return compiler_waive(c, each,
                                      "an array or object cannot be excluded by its value");
        }
    }
    return true;
}

/* ---- Literals ---- */

/* An integer beyond 64 bits was parsed as a double, and has lost digits unless it has few. */
static bool is_rounded(const json_t *value)
{
    double magnitude = fabs(json_real_value(value));
    return magnitude >= 0x1p63 && decimal_shortest(magnitude).count > DBL_DIG;
}

bool compiler_literals_list(struct compiler *c, struct term term, struct buffer *values)
{
    const struct constraint *literals = term_literals(c->reader, term);
    if (!literals)
        return true;
    const json_t *listed = keyword_value(literals->schema, literals->keyword);
    size_t count = literals_count(literals->schema, literals->keyword);
    for (size_t i = 0; i < count && reader_step(c->reader); i++) {
        const json_t *value = literal_at(listed, literals->keyword, i);
        enum verdict verdict = term_allows_literal(c->reading, term, value);
        if (verdict == VERDICT_NO)
            continue;
        if (verdict == VERDICT_UNKNOWN &&
            !(compiler_waive_faults(c, term, kind_of(value)) &&
              compiler_waive(c, literals, "a value has a part whose schema is not supported")))
            return false;
        if (is_rounded(value) &&
            !compiler_waive(c, literals, "an integer does not fit in 64 bits. Make it a string"))
            return false;
        builder_append(c->builder, values, &value, sizeof(json_t *));
    }
    return true;
}

static bool literals_add(struct compiler *c, uint32_t from, struct term term,
                         struct quotings quotings)
{
    struct buffer values = builder_buffer(c->builder);
    bool is_listed = compiler_literals_list(c, term, &values);
    for (size_t i = 0; i < BUFFER_COUNT(&values, json_t *) && reader_step(c->reader); i++) {
        const json_t *value = ((const json_t **)values.bytes)[i];
        literal_add(c->rules, from, value, quotings);
        if (is_rounded(value))
            is_listed = is_listed && numbers_add(c, from, (struct term){.kinds = KIND_INTEGER});
    }
    buffer_free(&values);
    return is_listed;
}

/* ---- Terms ---- */

/* Finds or makes the rule for a key. True if it is new. */
static bool rule_find(struct compiler *c, const uint32_t *key, size_t size, uint32_t *rule)
{
    uint32_t next = c->made.count;
    uint32_t number;
    *rule = c->builder->last_node;
    if (!builder_intern(c->builder, &c->made, key, size, &number))
        return false;
    if (number == next)
        interner_entry(&c->made, number)->value = builder_node(c->builder);
    *rule = interner_entry(&c->made, number)->value;
    return number == next;
}

/* Unions often repeat a large term, as in a nullable reference, so each has a rule of its own. */
static bool container_add(struct compiler *c, uint32_t from, struct term term, enum json_kind kind)
{
    uint32_t key[] = {term.constraints, kind};
    uint32_t rule;
    if (!(term.kinds & kind))
        return true;
    bool is_new = rule_find(c, key, sizeof key, &rule);
    builder_call(c->builder, from, GRAMMAR_END, rule);
    return !is_new || (compiler_waive_exclusions(c, term, kind) &&
                       (kind == KIND_ARRAY ? arrays_add : objects_add)(c, rule, term));
}

static bool term_add(struct compiler *c, uint32_t from, struct term term, struct quotings quotings)
{
    if (term_literals(c->reader, term))
        return literals_add(c, from, term, quotings);
    if (!compiler_waive_faults(c, term, term.kinds))
        return false;
    const json_t *constants[] = {json_null(), json_true(), json_false()};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (term_allows(c->reading, term, constants[i]) != VERDICT_NO)
            literal_add(c->rules, from, constants[i], quotings);
    }
    for (size_t i = 0; i < quotings.count && (term.kinds & KIND_STRING); i++)
        strings_add(c, from, term, quotings.list[i]);
    return (!(term.kinds & KIND_NUMBER) || numbers_add(c, from, term)) &&
           container_add(c, from, term, KIND_ARRAY) && container_add(c, from, term, KIND_OBJECT);
}

static bool conjunction_add(struct compiler *c, uint32_t from, uint32_t conjunction, unsigned kinds,
                            struct quotings quotings)
{
    struct terms terms = terms_of(c->reading, conjunction);
    const struct constraint *first = list_first(c->reader, conjunction);
    bool infers_type = c->is_exact && (!c->is_standard || c->is_at_target);
    for (size_t i = 0; i < terms.count && reader_step(c->reader); i++) {
        struct term term = terms.list[i];
        term.kinds = kinds & (infers_type ? term_meant_kinds(term) : term.kinds);
        c->reader->place =
            first && json_is_object(first->schema) ? first->schema : c->reader->place;
        if (term.kinds && !term_add(c, from, term, quotings))
            return false;
    }
    return true;
}

/* The rule for any value of some kinds serves all the schemas in a grammar. True if it is new. */
static bool any_rule_find(const struct compiler *c, unsigned kinds, struct quotings quotings,
                          uint32_t *rule)
{
    struct buffer key = builder_buffer(c->builder);
    /* Each dialect has its own `space`. */
    uint32_t numbers[] = {c->rules->space, kinds, c->is_relaxed};
    builder_append(c->builder, &key, numbers, sizeof numbers);
    quoting_key_append(c->builder, quotings.list[0], &key);
    bool is_new = builder_shared_node(c->builder, SHARED_ANY_VALUE, key.bytes, key.size, rule);
    buffer_free(&key);
    return is_new;
}

uint32_t compiler_rule(struct compiler *c, uint32_t conjunction)
{
    struct task task = {.conjunction = conjunction};
    if (conjunction == LIST_EMPTY
            ? any_rule_find(c, KIND_ANY, string_quotings(c->rules), &task.rule)
            : rule_find(c, &conjunction, sizeof conjunction, &task.rule))
        builder_append(c->builder, &c->tasks, &task, sizeof task);
    return task.rule;
}

/* ---- Targets ---- */

/* The property may have the value that any of the root's terms gives it. */
static bool property_add(struct compiler *c, uint32_t from, uint32_t root,
                         struct schema_target target, struct quotings quotings)
{
    struct terms terms = terms_of(c->reading, root);
    for (size_t i = 0; i < terms.count && reader_step(c->reader); i++) {
        if (!(terms.list[i].kinds & KIND_OBJECT))
            continue;
        uint32_t conjunction =
            member_schemas(c->reader, terms.list[i], (struct member_key){.name = target.property});
        if (!compiler_waive_faults(c, terms.list[i], KIND_OBJECT) ||
            !conjunction_add(c, from, conjunction, target.kinds, quotings))
            return false;
    }
    return true;
}

static bool target_add(struct compiler *c, struct schema_target target, uint32_t *rule)
{
    struct quotings quotings = string_quotings(c->rules);
    target.kinds = target.kinds ? target.kinds : KIND_ANY;
    if (target.raw_end) {
        quotings = (struct quotings){
            {{SPELLING_RAW, .end_rule = target.raw_end_rule, .end = target.raw_end}}, 1};
        target.kinds = KIND_STRING;
    }
    uint32_t root = conjunction_with(c->reader, LIST_EMPTY, target.root, false);
    if (root == LIST_EMPTY)
        return !any_rule_find(c, target.kinds, quotings, rule) ||
               conjunction_add(c, *rule, root, target.kinds, quotings);
    *rule = builder_node(c->builder);
    return target.property ? property_add(c, *rule, root, target, quotings)
                           : conjunction_add(c, *rule, root, target.kinds, quotings);
}

bool target_compile(const struct json_rules *rules, struct schema_target target, uint64_t ignored,
                    uint32_t *rule, struct error *error)
{
    struct grammar_builder *builder = rules->builder;
    struct schema_reader reader = schema_reader_make(builder, target.root, ignored);
    bool is_exact = target.mode == SCHEMA_EXACT;
    reader.max_ways = is_exact ? 0 : LENIENT_MAX_WAYS;
    struct compiler c = {rules,
                         builder,
                         &reader,
                         {&reader, is_exact ? APPROXIMATE_INSIDE : APPROXIMATE_OUTSIDE},
                         is_exact,
                         target.mode == SCHEMA_RELAXED,
                         json_object_get(target.root, "$schema"),
                         true,
                         interner_empty(builder->edges.allocator),
                         builder_buffer(builder),
                         error};
    bool is_compiled = target_add(&c, target, rule);
    c.is_at_target = false;
    for (size_t i = 0;
         is_compiled && i < BUFFER_COUNT(&c.tasks, struct task) && reader_step(&reader); i++) {
        struct task task = ((struct task *)c.tasks.bytes)[i];
        is_compiled =
            conjunction_add(&c, task.rule, task.conjunction, KIND_ANY, string_quotings(rules));
    }
    if (!builder_check(builder, error))
        is_compiled = !builder->edges.failed && place_prepend(&c, reader.place, KEYWORD_NONE);
    interner_free(&c.made);
    buffer_free(&c.tasks);
    schema_reader_free(&reader);
    return is_compiled;
}
