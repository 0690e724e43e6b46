/* A value fails a schema if it fails one of the keywords, so each keyword gives its own terms.
 * Where it is cheap, later terms also pass the earlier keywords, which keeps the terms apart. */
#include "text/grammar/schema/terms/expand.h"
#include "text/grammar/schema/terms/members.h"

struct negation {
    struct reading reading;
    struct schema_reader *reader;
    const json_t *schema;
    struct term term; /* with the keywords that it has passed */
    struct buffer *out;
};

static void put(const struct negation *n, struct term term)
{
    term_put(n->reader, term, n->out);
}

/* Only a value that a keyword constrains can fail it. */
static struct term subject(const struct negation *n, enum keyword keyword)
{
    return term_of_kinds(n->term, keyword_subjects(keyword));
}

static void negated_put(const struct negation *n, enum constraint_kind kind, enum keyword keyword)
{
    struct constraint constraint = constraint_make(kind, n->schema, keyword);
    constraint.is_negated = true;
    put(n, term_with(n->reader, subject(n, keyword), constraint));
}

static void unsupported_put(const struct negation *n, enum keyword keyword)
{
    put(n, term_with_fault(n->reader, subject(n, keyword), n->schema, keyword, TROUPE_UNSUPPORTED,
                           "a value would have to fail this keyword, because of \"not\", \"if\" or "
                           "branches of \"oneOf\" that overlap, and that is not supported. Use "
                           "\"anyOf\", or give each branch a required property with a \"const\""));
}

static uint32_t negation_of(const struct negation *n, const json_t *schema)
{
    return conjunction_with(n->reader, LIST_EMPTY, schema, true);
}

/* ---- Arrays ---- */

static void items_negate(const struct negation *n)
{
    struct item_schemas items = item_schemas_of(n->schema, n->reader->draft);
    size_t count = json_array_size(items.leading);
    for (size_t i = 0; i <= count && reader_step(n->reader); i++) {
        struct constraint length = constraint_make(CONSTRAINT_AT_LEAST, n->schema, KEYWORD_ITEMS);
        struct constraint item = constraint_make(i < count ? CONSTRAINT_ITEM : CONSTRAINT_CONTAINS,
                                                 n->schema, KEYWORD_ITEMS);
        length.number = (uint32_t)i + 1;
        item.number = (uint32_t)i;
        item.value = negation_of(n, i < count ? json_array_get(items.leading, i) : items.rest);
        put(n, term_with(n->reader, term_with(n->reader, subject(n, KEYWORD_ITEMS), length), item));
    }
}

static void contains_negate(const struct negation *n)
{
    struct constraint items = constraint_make(CONSTRAINT_ITEMS_FROM, n->schema, KEYWORD_CONTAINS);
    items.value = negation_of(n, keyword_value(n->schema, KEYWORD_CONTAINS));
    if (contains_is_plain(n->schema))
        put(n, term_with(n->reader, subject(n, KEYWORD_CONTAINS), items));
    else
        unsupported_put(n, KEYWORD_CONTAINS);
}

/* ---- Objects ---- */

/* Puts the terms in which one of the names is missing. Returns the term that has them all. */
static struct term names_negate(const struct negation *n, struct term term, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names) && reader_step(n->reader); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        put(n, term_with_absent(n->reader, term_of_kinds(term, KIND_OBJECT), name));
        term.constraints = term_with_present(n->reader, term, name).constraints;
    }
    return term;
}

/* Some unlisted member fails. Inside, all of them do, as a grammar cannot stop a later member with
 * the same name from replacing that one. */
static void unlisted_negate(const struct negation *n)
{
    const json_t *others = keyword_value(n->schema, KEYWORD_ADDITIONAL_PROPERTIES);
    struct term term = subject(n, KEYWORD_PROPERTIES);
    if (!member_may_be_unlisted(n->reader, term))
        return;
    if (json_object_size(keyword_value(n->schema, KEYWORD_PATTERN_PROPERTIES))) {
        unsupported_put(n, KEYWORD_PATTERN_PROPERTIES);
    } else if (conjunction_with(n->reader, LIST_EMPTY, others, false) != LIST_EMPTY) {
        struct constraint unlisted =
            constraint_make(CONSTRAINT_UNLISTED, n->schema, KEYWORD_ADDITIONAL_PROPERTIES);
        unlisted.value = negation_of(n, others);
        bool is_inside = n->reading.approximation == APPROXIMATE_INSIDE;
        put(n, is_inside ? term_with(n->reader, term, unlisted) : term);
    }
}

static void properties_negate(struct negation *n)
{
    struct schema_reader *reader = n->reader;
    struct constraint source =
        constraint_make(CONSTRAINT_PROPERTIES, n->schema, KEYWORD_PROPERTIES);
    struct term own = term_with(reader, (struct term){.kinds = KIND_OBJECT}, source);
    struct member_names names = member_names_list(reader, term_with(reader, n->term, source));
    const char *pattern;
    json_t *value;
    json_object_foreach(keyword_value(n->schema, KEYWORD_PATTERN_PROPERTIES), pattern, value)
    {
        if (reader_pattern_fault(reader, pattern))
            unsupported_put(n, KEYWORD_PATTERN_PROPERTIES);
    }
    for (uint32_t i = 0; i < member_names_count(&names) && reader_step(reader); i++) {
        const char *name = member_name_at(&names, i)->name;
        uint32_t schemas = member_schemas(reader, own, (struct member_key){.name = name});
        FOR_EACH_CONSTRAINT (c, reader, schemas)
            put(n, term_with_member(reader, term_with_present(reader, n->term, name), name,
                                    negation_of(n, c->schema)));
        n->term = term_with_member(reader, n->term, name, schemas);
    }
    member_names_free(&names);
    unlisted_negate(n);
}

static void dependencies_negate(const struct negation *n, enum keyword keyword)
{
    const char *name;
    json_t *value;
    json_object_foreach(keyword_value(n->schema, keyword), name, value)
    {
        struct term term = term_with_present(n->reader, n->term, name);
        if (json_is_array(value))
            names_negate(n, term, value);
        else
            put(n, term_with_pending(n->reader, term, value, true));
        if (!reader_step(n->reader))
            break;
    }
}

/* ---- Combined schemas ---- */

static void condition_negate(const struct negation *n)
{
    for (int is_unmet = 0; is_unmet < 2; is_unmet++) {
        const json_t *result = json_object_get(n->schema, is_unmet ? "else" : "then");
        put(n, term_with_pending(n->reader, term_with_pending(n->reader, n->term, result, true),
                                 keyword_value(n->schema, KEYWORD_IF), is_unmet));
    }
}

/* A value fails allOf with one branch, anyOf with all, and oneOf with all or by matching two. */
static void branches_negate(const struct negation *n, enum keyword keyword)
{
    struct schema_reader *reader = n->reader;
    const json_t *branches = keyword_value(n->schema, keyword);
    struct term none = n->term;
    for (size_t i = 0; i < json_array_size(branches) && reader_step(reader); i++) {
        const json_t *branch = json_array_get(branches, i);
        if (keyword == KEYWORD_ALL_OF)
            put(n, term_with_pending(reader, n->term, branch, true));
        else
            none = term_with_pending(reader, none, branch, true);
        for (size_t j = 0; keyword == KEYWORD_ONE_OF && j < i && reader_step(reader); j++)
            put(n, term_with_pending(reader, term_with_pending(reader, n->term, branch, false),
                                     json_array_get(branches, j), false));
    }
    if (keyword != KEYWORD_ALL_OF)
        put(n, none);
}

static void reference_negate(const struct negation *n)
{
    struct term term = n->term;
    const json_t *target = term_follow(n->reader, &term, n->schema);
    put(n, target ? term_with_pending(n->reader, term, target, true) : term);
}

static void keyword_negate(struct negation *n, enum keyword keyword)
{
    const json_t *value = keyword_value(n->schema, keyword);
    switch (keyword) {
    case KEYWORD_TYPE:
        put(n, term_of_kinds(n->term, ~type_kinds(value)));
        n->term = term_of_kinds(n->term, type_kinds(value));
        break;
    case KEYWORD_CONST:
    case KEYWORD_ENUM:
        negated_put(n, CONSTRAINT_LITERALS, keyword);
        break;
    case KEYWORD_MINIMUM:
    case KEYWORD_EXCLUSIVE_MINIMUM:
    case KEYWORD_MAXIMUM:
    case KEYWORD_EXCLUSIVE_MAXIMUM:
        negated_put(n, CONSTRAINT_BOUND, keyword);
        break;
    case KEYWORD_MIN_LENGTH:
    case KEYWORD_MAX_LENGTH:
    case KEYWORD_MIN_ITEMS:
    case KEYWORD_MAX_ITEMS:
    case KEYWORD_MIN_PROPERTIES:
    case KEYWORD_MAX_PROPERTIES:
        put(n, term_with_count(n->reader, subject(n, keyword), n->schema, keyword, true));
        break;
    case KEYWORD_PATTERN:
    case KEYWORD_FORMAT:
        put(n, term_with_pattern(n->reader, subject(n, keyword), n->schema, keyword, true));
        break;
    case KEYWORD_ITEMS:
        items_negate(n);
        break;
    case KEYWORD_CONTAINS:
        contains_negate(n);
        break;
    case KEYWORD_REQUIRED:
        n->term = names_negate(n, n->term, value);
        break;
    case KEYWORD_PROPERTIES:
        properties_negate(n);
        break;
    case KEYWORD_DEPENDENCIES:
    case KEYWORD_DEPENDENT_REQUIRED:
    case KEYWORD_DEPENDENT_SCHEMAS:
        dependencies_negate(n, keyword);
        break;
    case KEYWORD_NOT:
        put(n, term_with_pending(n->reader, n->term, value, false));
        break;
    case KEYWORD_IF:
        condition_negate(n);
        break;
    case KEYWORD_REF:
        reference_negate(n);
        break;
    case KEYWORD_ALL_OF:
    case KEYWORD_ANY_OF:
    case KEYWORD_ONE_OF:
        branches_negate(n, keyword);
        break;
    default:
        unsupported_put(n, keyword);
    }
}

void term_and_not_schema(struct reading reading, struct term term, const json_t *schema,
                         struct buffer *out)
{
    struct schema_reader *reader = reading.reader;
    if (json_is_boolean(schema)) {
        term_put(reader, term_of_kinds(term, json_is_false(schema) ? KIND_ANY : 0), out);
        return;
    }
    if (schema_is_nullable(reader, schema))
        term = term_of_kinds(term, ~KIND_NULL);
    struct term faulty = term;
    uint64_t left = term_add_faults(reader, &faulty, schema);
    /* Any value might fail a keyword that cannot be read. */
    if (faulty.constraints != term.constraints)
        term_put(reader, faulty, out);
    struct negation n = {reading, reader, schema, term, out};
    while (left) {
        enum keyword keyword = keyword_take(&left);
        if (n.term.kinds & keyword_subjects(keyword))
            keyword_negate(&n, keyword);
    }
}
