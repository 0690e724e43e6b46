/* Adds one constraint to a term. */
#include <stdio.h>

#include "text/grammar/schema/terms/expand.h"
#include "text/grammar/schema/terms/formats.h"

#define UNSUPPORTED_KEYWORDS (KEYWORD_BIT(KEYWORD_REF) - KEYWORD_BIT(KEYWORD_UNEVALUATED_ITEMS))
#define WITH_ITEMS KEYWORD_BIT(KEYWORD_PREFIX_ITEMS)
#define WITH_PROPERTIES \
    (KEYWORD_BIT(KEYWORD_PATTERN_PROPERTIES) | KEYWORD_BIT(KEYWORD_ADDITIONAL_PROPERTIES))

void term_put(struct schema_reader *reader, struct term term, struct buffer *out)
{
    if (term.kinds && builder_spend(reader->builder, 1))
        builder_append(reader->builder, out, &term, sizeof term);
}

struct term term_with(struct schema_reader *reader, struct term term, struct constraint constraint)
{
    uint32_t *list = constraint.kind < CONSTRAINT_FAULT ? &term.pending : &term.constraints;
    if (term.kinds & constraint.subjects)
        *list = list_with(reader, *list, constraint);
    return term;
}

struct term term_with_fault(struct schema_reader *reader, struct term term, const json_t *schema,
                            enum keyword keyword, troupe_status status, const char *why)
{
    struct constraint fault = constraint_make(CONSTRAINT_FAULT, schema, keyword);
    fault.text = why;
    fault.number = status;
    return term_with(reader, term, fault);
}

static const char *malformed_reason(enum keyword keyword)
{
    switch (keyword) {
    case KEYWORD_TYPE:
        return "a type must be null, boolean, integer, number, string, array or object";
    case KEYWORD_MULTIPLE_OF:
        return "the value must be a number above 0";
    case KEYWORD_PATTERN:
        return "a pattern must be a string with no NUL. Write a NUL as the escape \\x00";
    case KEYWORD_REQUIRED:
        return "the value must list strings, with no NUL in them";
    default:
        return "the value, or a part of it, has the wrong type for this keyword";
    }
}

uint64_t term_add_faults(struct schema_reader *reader, struct term *term, const json_t *schema)
{
    if (!json_is_object(schema)) {
        *term = term_with_fault(reader, *term, schema, KEYWORD_NONE, TROUPE_INVALID,
                                "a schema must be an object, true or false");
        return 0;
    }
    reader->place = schema;
    struct keyword_sets sets = reader_keywords(reader, schema);
    for (uint64_t left = sets.malformed; left;) {
        enum keyword keyword = keyword_take(&left);
        *term = term_with_fault(reader, *term, schema, keyword, TROUPE_INVALID,
                                malformed_reason(keyword));
    }
    for (uint64_t left = sets.valid & UNSUPPORTED_KEYWORDS; left;)
        *term = term_with_fault(reader, *term, schema, keyword_take(&left), TROUPE_UNSUPPORTED,
                                "this keyword is not supported");
    uint64_t left = sets.valid & ~(UNSUPPORTED_KEYWORDS | WITH_ITEMS | WITH_PROPERTIES);
    left |= sets.valid & WITH_ITEMS ? KEYWORD_BIT(KEYWORD_ITEMS) : 0;
    return left | (sets.valid & WITH_PROPERTIES ? KEYWORD_BIT(KEYWORD_PROPERTIES) : 0);
}

/* No output can reach a maximum of COUNT_UNLIMITED or more. */
struct term term_with_count(struct schema_reader *reader, struct term term, const json_t *schema,
                            enum keyword keyword, bool is_negated)
{
    bool is_min = (keyword == KEYWORD_MIN_LENGTH || keyword == KEYWORD_MIN_ITEMS ||
                   keyword == KEYWORD_MIN_PROPERTIES) != is_negated;
    double count = fmax(json_number_value(keyword_value(schema, keyword)), 0);
    count += is_negated ? (is_min ? 1 : -1) : 0;
    if (count < 0)
        return term_of_kinds(term, ~keyword_subjects(keyword));
    if (is_min && count > GRAMMAR_MAX_NEEDED)
        return term_with_fault(reader, term, schema, keyword, TROUPE_UNSUPPORTED,
                               "the count is too large. At most 1048576 may be required");
    struct constraint bound =
        constraint_make(is_min ? CONSTRAINT_AT_LEAST : CONSTRAINT_AT_MOST, schema, keyword);
    bound.number = (uint32_t)fmin(count, COUNT_UNLIMITED);
    return term_with(reader, term, bound);
}

struct term term_with_pattern(struct schema_reader *reader, struct term term, const json_t *schema,
                              enum keyword keyword, bool is_negated)
{
    struct constraint pattern = constraint_make(CONSTRAINT_PATTERN, schema, keyword);
    pattern.text = json_string_value(keyword_value(schema, keyword));
    pattern.is_negated = is_negated;
    if (!(term.kinds & KIND_STRING))
        return term;
    if (keyword == KEYWORD_PATTERN) {
        const char *why = reader_pattern_fault(reader, pattern.text);
        return why ? term_with_fault(reader, term, schema, keyword, TROUPE_UNSUPPORTED, why)
                   : term_with(reader, term, pattern);
    }
    const struct format *format = format_find(pattern.text);
    struct constraint length = constraint_make(CONSTRAINT_AT_MOST, schema, keyword);
    length.number = format->max_length;
    pattern.text = format->pattern;
    return term_with(reader, is_negated ? term : term_with(reader, term, length), pattern);
}

struct term term_with_pending(struct schema_reader *reader, struct term term, const json_t *schema,
                              bool is_negated)
{
    term.pending = conjunction_with(reader, term.pending, schema, is_negated);
    return term;
}

struct term term_with_present(struct schema_reader *reader, struct term term, const char *name)
{
    struct constraint present = constraint_make(CONSTRAINT_PRESENT, NULL, KEYWORD_REQUIRED);
    present.text = name;
    return term_with(reader, term_of_kinds(term, KIND_OBJECT), present);
}

struct term term_with_member(struct schema_reader *reader, struct term term, const char *name,
                             uint32_t conjunction)
{
    struct constraint member = constraint_make(CONSTRAINT_MEMBER, NULL, KEYWORD_PROPERTIES);
    member.text = name;
    member.value = conjunction;
    return term_with(reader, term, member);
}

struct term term_with_absent(struct schema_reader *reader, struct term term, const char *name)
{
    return term_with_member(reader, term, name,
                            conjunction_with(reader, LIST_EMPTY, json_false(), false));
}

/* As OpenAPI says, a list of values must itself hold null. */
bool schema_is_nullable(struct schema_reader *reader, const json_t *schema)
{
    if (!json_is_true(json_object_get(schema, "nullable")))
        return false;
    const json_t *only = keyword_value(schema, KEYWORD_CONST);
    const json_t *list = keyword_value(schema, KEYWORD_ENUM);
    bool is_listed = !json_is_array(list);
    for (size_t i = 0; !is_listed && i < json_array_size(list) && reader_step(reader); i++)
        is_listed = json_is_null(json_array_get(list, i));
    return is_listed && (!only || json_is_null(only));
}

const json_t *term_follow(struct schema_reader *reader, struct term *term, const json_t *schema)
{
    const json_t *target = reference_follow(&reader->references, schema);
    if (target)
        return target;
    char why[256];
    int size = snprintf(why, sizeof why,
                        "\"%.80s\" names nothing in this schema. Copy what it names into "
                        "\"$defs\", and write \"#/$defs/NAME\"",
                        json_string_value(keyword_value(schema, KEYWORD_REF)));
    *term = term_with_fault(reader, *term, schema, KEYWORD_REF, TROUPE_INVALID,
                            reader_copy(reader, why, (size_t)size));
    return NULL;
}

bool contains_is_plain(const json_t *schema)
{
    const json_t *min = json_object_get(schema, "minContains");
    return (!min || json_number_value(min) == 1) && !json_object_get(schema, "maxContains");
}
