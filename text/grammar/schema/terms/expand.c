/* Applies a schema's keywords to a term. Those that could split it many times over, such as `not`
 * and `if`, stay pending until the rest is known. Most of their cases are then seen to be empty. */
#include "text/grammar/schema/terms/expand.h"

#include "text/grammar/schema/terms/members.h"
#include "text/grammar/schema/terms/tags.h"
#include "text/grammar/schema/terms/values.h"

enum {
    MAX_NESTING = 64, /* the longest chain of $ref, allOf, anyOf and oneOf */
};

#define FIRST_SPLITTING KEYWORD_BIT(KEYWORD_REF)

/* ---- Keywords that leave one term ---- */

static struct term with_literals(struct schema_reader *reader, struct term term,
                                 const json_t *schema, enum keyword keyword)
{
    const json_t *values = keyword_value(schema, keyword);
    size_t count = literals_count(schema, keyword);
    unsigned kinds = 0;
    for (size_t i = 0; i < count && reader_step(reader); i++)
        kinds |= kind_of(literal_at(values, keyword, i));
    term.is_typed = true;
    return term_with(reader, term_of_kinds(term, kinds),
                     constraint_make(CONSTRAINT_LITERALS, schema, keyword));
}

static struct term with_items(struct schema_reader *reader, struct term term, const json_t *schema)
{
    struct item_schemas items = item_schemas_of(schema, reader->draft);
    size_t count = json_array_size(items.leading);
    for (size_t i = 0; i <= count && reader_step(reader); i++) {
        struct constraint item = constraint_make(
            i < count ? CONSTRAINT_ITEM : CONSTRAINT_ITEMS_FROM, schema, KEYWORD_ITEMS);
        item.number = (uint32_t)i;
        item.value = conjunction_with(
            reader, LIST_EMPTY, i < count ? json_array_get(items.leading, i) : items.rest, false);
        term = term_with(reader, term, item);
    }
    return term;
}

static struct term with_subschema(struct schema_reader *reader, struct term term,
                                  struct constraint constraint)
{
    constraint.value = conjunction_with(
        reader, LIST_EMPTY, keyword_value(constraint.schema, constraint.keyword), false);
    return term_with(reader, term, constraint);
}

static struct term with_properties(struct reading reading, struct term term, const json_t *schema)
{
    struct schema_reader *reader = reading.reader;
    const char *name;
    json_t *value;
    json_object_foreach(keyword_value(schema, KEYWORD_PATTERN_PROPERTIES), name, value)
    {
        const char *why = reader_pattern_fault(reader, name);
        if (why)
            term = term_with_fault(reader, term, schema, KEYWORD_PATTERN_PROPERTIES,
                                   TROUPE_UNSUPPORTED, why);
    }
    term =
        term_with(reader, term, constraint_make(CONSTRAINT_PROPERTIES, schema, KEYWORD_PROPERTIES));
    /* Draft 3 marks a property as required in the property's own schema. */
    bool reads_marks = reading.approximation == APPROXIMATE_INSIDE || reader->draft == DRAFT_3;
    json_object_foreach(reads_marks ? keyword_value(schema, KEYWORD_PROPERTIES) : NULL, name, value)
    {
        if (reader_step(reader) && json_is_true(keyword_value(value, KEYWORD_REQUIRED)))
            term.constraints = term_with_present(reader, term, name).constraints;
    }
    return term;
}

static struct term with_dependencies(struct schema_reader *reader, struct term term,
                                     const json_t *schema, enum keyword keyword)
{
    const char *name;
    json_t *value;
    json_object_foreach(keyword_value(schema, keyword), name, value)
    {
        struct constraint dependency = constraint_make(CONSTRAINT_DEPENDENCY, schema, keyword);
        dependency.text = name;
        term = term_with(reader, term, dependency);
        if (!reader_step(reader))
            break;
    }
    return term;
}

static struct term with_keyword(struct reading reading, struct term term, const json_t *schema,
                                enum keyword keyword)
{
    struct schema_reader *reader = reading.reader;
    switch (keyword) {
    case KEYWORD_TYPE:
        term.is_typed = true;
        return term_of_kinds(term, type_kinds(keyword_value(schema, keyword)));
    case KEYWORD_CONST:
    case KEYWORD_ENUM:
        return with_literals(reader, term, schema, keyword);
    case KEYWORD_MINIMUM:
    case KEYWORD_EXCLUSIVE_MINIMUM:
    case KEYWORD_MAXIMUM:
    case KEYWORD_EXCLUSIVE_MAXIMUM:
        return term_with(reader, term, constraint_make(CONSTRAINT_BOUND, schema, keyword));
    case KEYWORD_MULTIPLE_OF:
        return term_with(reader, term, constraint_make(CONSTRAINT_STEP, schema, keyword));
    case KEYWORD_PATTERN:
    case KEYWORD_FORMAT:
        return term_with_pattern(reader, term, schema, keyword, false);
    case KEYWORD_ITEMS:
        return with_items(reader, term, schema);
    case KEYWORD_CONTAINS:
        if (contains_is_plain(schema))
            return with_subschema(reader, term,
                                  constraint_make(CONSTRAINT_CONTAINS, schema, keyword));
        return term_with_fault(reader, term, schema, keyword, TROUPE_UNSUPPORTED,
                               "\"minContains\" and \"maxContains\" are not supported");
    case KEYWORD_UNIQUE_ITEMS:
        return term_with(reader, term, constraint_make(CONSTRAINT_UNIQUE, schema, keyword));
    case KEYWORD_REQUIRED:
        return term_with(reader, term, constraint_make(CONSTRAINT_REQUIRED, schema, keyword));
    case KEYWORD_PROPERTIES:
        return with_properties(reading, term, schema);
    case KEYWORD_PROPERTY_NAMES:
        return with_subschema(reader, term, constraint_make(CONSTRAINT_NAMES, schema, keyword));
    case KEYWORD_DEPENDENCIES:
    case KEYWORD_DEPENDENT_REQUIRED:
    case KEYWORD_DEPENDENT_SCHEMAS:
        return with_dependencies(reader, term, schema, keyword);
    case KEYWORD_NOT:
        return term_with_pending(reader, term, keyword_value(schema, keyword), true);
    case KEYWORD_IF:
        return term_with(reader, term, constraint_make(CONSTRAINT_CONDITION, schema, keyword));
    default:
        return term_with_count(reader, term, schema, keyword, false);
    }
}

/* ---- Keywords that may split a term ---- */

/* The terms that one schema has made so far. */
struct partial {
    struct reading reading;
    const json_t *schema;
    struct term before;
    uint32_t nesting;
    struct buffer terms;
};

static void nested_add(struct reading reading, struct term term, const json_t *schema,
                       uint32_t nesting, struct buffer *out);

/* NOLINTBEGIN(misc-no-recursion): MAX_NESTING limits the depth */
static void partial_and(struct partial *p, const json_t *schema)
{
    struct buffer next = builder_buffer(p->reading.reader->builder);
    for (size_t i = 0; i < BUFFER_COUNT(&p->terms, struct term); i++)
        nested_add(p->reading, ((struct term *)p->terms.bytes)[i], schema, p->nesting + 1, &next);
    buffer_free(&p->terms);
    p->terms = next;
}

/* Outside, oneOf is read as anyOf. */
static void partial_branch(struct partial *p, enum keyword keyword)
{
    struct schema_reader *reader = p->reading.reader;
    const json_t *branches = keyword_value(p->schema, keyword);
    bool is_exclusive = keyword == KEYWORD_ONE_OF && p->reading.approximation == APPROXIMATE_INSIDE;
    const char *tag = is_exclusive ? tag_find(reader, p->schema) : NULL;
    struct constraint only = constraint_make(CONSTRAINT_ONLY, p->schema, keyword);
    struct buffer next = builder_buffer(reader->builder);
    for (size_t i = 0; i < BUFFER_COUNT(&p->terms, struct term); i++) {
        struct term term = ((struct term *)p->terms.bytes)[i];
        if (tag)
            term.constraints = term_with_present(reader, term, tag).constraints;
        for (only.number = 0; only.number < json_array_size(branches) && reader_step(reader);
             only.number++)
            nested_add(p->reading, is_exclusive ? term_with(reader, term, only) : term,
                       json_array_get(branches, only.number), p->nesting + 1, &next);
    }
    buffer_free(&p->terms);
    p->terms = next;
}

static struct term with_unevaluated(const struct partial *p, struct term term)
{
    struct schema_reader *reader = p->reading.reader;
    const struct constraint *end = list_first(reader, p->before.pending);
    if (p->reading.approximation == APPROXIMATE_OUTSIDE)
        return term;
    FOR_EACH_CONSTRAINT (c, reader, term.pending) {
        if (c == end)
            break;
        if (c->kind == CONSTRAINT_CONDITION ||
            (c->kind == CONSTRAINT_DEPENDENCY && !json_is_array(dependency_of(c))))
            return term_with_fault(reader, term, p->schema, KEYWORD_UNEVALUATED_PROPERTIES,
                                   TROUPE_UNSUPPORTED,
                                   "it is not supported beside \"if\" or a dependent schema");
    }
    struct constraint unevaluated =
        constraint_make(CONSTRAINT_UNEVALUATED, p->schema, KEYWORD_UNEVALUATED_PROPERTIES);
    unevaluated.number = p->before.constraints;
    return with_subschema(reader, term, unevaluated);
}

static void partial_apply(struct partial *p, enum keyword keyword, const json_t *target)
{
    const json_t *value = keyword_value(p->schema, keyword);
    if (keyword == KEYWORD_REF) {
        partial_and(p, target);
    } else if (keyword == KEYWORD_ALL_OF) {
        for (size_t i = 0; i < json_array_size(value) && reader_step(p->reading.reader); i++)
            partial_and(p, json_array_get(value, i));
    } else if (keyword == KEYWORD_UNEVALUATED_PROPERTIES) {
        struct term *terms = (struct term *)p->terms.bytes;
        for (size_t i = 0; i < BUFFER_COUNT(&p->terms, struct term); i++)
            terms[i] = with_unevaluated(p, terms[i]);
    } else {
        partial_branch(p, keyword);
    }
}

static void nested_add(struct reading reading, struct term term, const json_t *schema,
                       uint32_t nesting, struct buffer *out)
{
    struct schema_reader *reader = reading.reader;
    if (json_is_false(schema) || !reader_step(reader))
        return;
    if (!schema || json_is_true(schema) || nesting > MAX_NESTING) {
        if (json_is_object(schema))
            term = term_with_fault(reader, term, schema, KEYWORD_NONE, TROUPE_INVALID,
                                   "a $ref leads to itself with no array or object between, or "
                                   "schemas are combined over 64 levels deep");
        term_put(reader, term, out);
        return;
    }
    if (schema_is_nullable(reader, schema)) {
        struct term null = term_of_kinds(term, KIND_NULL);
        null.is_typed = true;
        term_put(reader, null, out);
        term = term_of_kinds(term, ~KIND_NULL);
    }
    struct partial p = {reading, schema, term, nesting, builder_buffer(reader->builder)};
    uint64_t left = term_add_faults(reader, &term, schema);
    while (left % FIRST_SPLITTING && term.kinds) {
        enum keyword keyword = keyword_take(&left);
        term.implied |= keyword_subjects(keyword) == KIND_ANY ? 0 : keyword_subjects(keyword);
        if (term.kinds & keyword_subjects(keyword))
            term = with_keyword(reading, term, schema, keyword);
    }
    bool has_reference = term.kinds && (left & KEYWORD_BIT(KEYWORD_REF));
    const json_t *target = has_reference ? term_follow(reader, &term, schema) : NULL;
    term_put(reader, term, &p.terms);
    while (left && p.terms.size)
        partial_apply(&p, keyword_take(&left), target);
    for (size_t i = 0; i < BUFFER_COUNT(&p.terms, struct term); i++)
        term_put(reader, ((struct term *)p.terms.bytes)[i], out);
    buffer_free(&p.terms);
}
/* NOLINTEND(misc-no-recursion) */

void term_and_schema(struct reading reading, struct term term, const json_t *schema,
                     struct buffer *out)
{
    nested_add(reading, term, schema, 0, out);
}

/* ---- Pending constraints ---- */

/* False if no value of the term can match the schema. */
static bool may_overlap(struct schema_reader *reader, struct term term, const json_t *schema)
{
    struct reading outside = {reader, APPROXIMATE_OUTSIDE};
    struct buffer both = builder_buffer(reader->builder);
    term_and_schema(outside, term, schema, &both);
    bool is_possible = false;
    for (size_t i = 0; !is_possible && i < BUFFER_COUNT(&both, struct term); i++)
        is_possible = term_possible_kinds(outside, ((struct term *)both.bytes)[i]);
    buffer_free(&both);
    return is_possible;
}

/* A list of names need not split the term, unless a maximum could leave no room for them. */
static void dependency_apply(struct reading reading, struct term term, struct constraint dependency,
                             struct buffer *out)
{
    struct schema_reader *reader = reading.reader;
    const json_t *value = dependency_of(&dependency);
    if (json_is_array(value) && term_counts(reader, term, KIND_OBJECT).max == COUNT_UNLIMITED) {
        dependency.kind = CONSTRAINT_COMPANIONS;
        term_put(reader, term_with(reader, term, dependency), out);
        return;
    }
    term_put(reader, term_with_absent(reader, term, dependency.text), out);
    term = term_with_present(reader, term, dependency.text);
    for (size_t i = 0; i < json_array_size(value) && reader_step(reader); i++)
        term = term_with_present(reader, term, json_string_value(json_array_get(value, i)));
    term_and_schema(reading, term, json_is_array(value) ? NULL : value, out);
}

static void pending_apply(struct reading reading, struct term term, const struct constraint *c,
                          struct buffer *out)
{
    struct schema_reader *reader = reading.reader;
    const json_t *value = keyword_value(c->schema, c->keyword);
    if (c->kind == CONSTRAINT_ONLY) {
        for (size_t i = 0; i < json_array_size(value) && reader_step(reader); i++) {
            if (i != c->number && may_overlap(reader, term, json_array_get(value, i)))
                term = term_with_pending(reader, term, json_array_get(value, i), true);
        }
        term_put(reader, term, out);
    } else if (c->kind == CONSTRAINT_CONDITION) {
        struct term met =
            term_with_pending(reader, term, json_object_get(c->schema, "then"), false);
        struct term unmet = term_with_pending(reader, term, value, true);
        term_put(reader, term_with_pending(reader, met, value, false), out);
        term_put(reader,
                 term_with_pending(reader, unmet, json_object_get(c->schema, "else"), false), out);
    } else if (c->kind == CONSTRAINT_DEPENDENCY) {
        dependency_apply(reading, term, *c, out);
    } else if (!c->is_negated) {
        size_t first = BUFFER_COUNT(out, struct term);
        term_and_schema(reading, term, c->schema, out);
        /* A condition says nothing of the type that was meant. */
        for (size_t i = first; i < BUFFER_COUNT(out, struct term); i++)
            ((struct term *)out->bytes)[i].implied = term.implied;
    } else if (may_overlap(reader, term, c->schema)) {
        term_and_not_schema(reading, term, c->schema, out);
    } else {
        term_put(reader, term, out);
    }
}

void conjunction_expand(struct reading reading, uint32_t conjunction, struct buffer *out)
{
    struct schema_reader *reader = reading.reader;
    struct partial p = {reading, .terms = builder_buffer(reader->builder)};
    struct term start = {.kinds = KIND_ANY};
    FOR_EACH_CONSTRAINT (c, reader, conjunction)
        start = c->is_negated ? term_with_pending(reader, start, c->schema, true) : start;
    term_put(reader, start, &p.terms);
    FOR_EACH_CONSTRAINT (c, reader, conjunction) {
        if (!c->is_negated)
            partial_and(&p, c->schema);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&p.terms, struct term) && reader_step(reader); i++) {
        struct term term = ((struct term *)p.terms.bytes)[i];
        const struct constraint *pending = list_first(reader, term.pending);
        term.kinds = term_possible_kinds(reading, term);
        term.pending = pending ? pending->rest : LIST_EMPTY;
        if (pending && term.kinds)
            pending_apply(reading, term, pending, &p.terms);
        else
            term_put(reader, term, out);
    }
    buffer_free(&p.terms);
}
