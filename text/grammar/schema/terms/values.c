/* Tests a value against a term's constraints, and finds the kinds that no value can have. */
#include "text/grammar/schema/terms/values.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/schema/terms/members.h"
#include "text/tokenizer/piece.h"

/* ---- Summaries ---- */

long double number_of(const json_t *value)
{
    return json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
}

static void range_narrow(struct range *range, const struct constraint *c)
{
    bool is_min = c->keyword == KEYWORD_MINIMUM || c->keyword == KEYWORD_EXCLUSIVE_MINIMUM;
    enum keyword exclusive = is_min ? KEYWORD_EXCLUSIVE_MINIMUM : KEYWORD_EXCLUSIVE_MAXIMUM;
    /* Draft 4 makes a bound exclusive with a flag. */
    bool is_exclusive = (c->keyword == exclusive ||
                         json_is_true(keyword_value(c->schema, exclusive))) != c->is_negated;
    long double bound = number_of(keyword_value(c->schema, c->keyword));
    if (is_min != c->is_negated && bound >= range->min) {
        range->excludes_min = is_exclusive || (bound == range->min && range->excludes_min);
        range->min = bound;
    } else if (is_min == c->is_negated && bound <= range->max) {
        range->excludes_max = is_exclusive || (bound == range->max && range->excludes_max);
        range->max = bound;
    }
}

struct range term_range(struct schema_reader *reader, struct term term)
{
    struct range range = {.min = -INFINITY, .max = INFINITY};
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_BOUND)
            range_narrow(&range, c);
    }
    return range;
}

static bool range_has(struct range range, long double number)
{
    return (number > range.min || (number == range.min && !range.excludes_min)) &&
           (number < range.max || (number == range.max && !range.excludes_max));
}

struct counts term_counts(struct schema_reader *reader, struct term term, enum json_kind kind)
{
    struct counts counts = {0, COUNT_UNLIMITED};
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_AT_LEAST && (c->subjects & kind))
            counts.min = MAX(counts.min, c->number);
        if (c->kind == CONSTRAINT_AT_MOST && (c->subjects & kind))
            counts.max = MIN(counts.max, c->number);
    }
    return counts;
}

uint32_t item_schemas(struct schema_reader *reader, struct term term, uint32_t index)
{
    uint32_t conjunction = LIST_EMPTY;
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if ((c->kind == CONSTRAINT_ITEM && c->number == index) ||
            (c->kind == CONSTRAINT_ITEMS_FROM && c->number <= index))
            conjunction = conjunction_join(reader, conjunction, c->value);
    }
    return conjunction;
}

const struct constraint *term_literals(struct schema_reader *reader, struct term term)
{
    const struct constraint *shortest = NULL;
    FOR_EACH_CONSTRAINT (c, reader, term.constraints) {
        if (c->kind == CONSTRAINT_LITERALS && !c->is_negated &&
            (!shortest || literals_count(c->schema, c->keyword) <
                              literals_count(shortest->schema, shortest->keyword)))
            shortest = c;
    }
    return shortest;
}

/* Matches the strings that a term excludes. False if there are none. */
static bool exclusions_add(struct schema_reader *reader, struct term term, struct nfa *nfa)
{
    FOR_EACH_CONSTRAINT (each, reader, term.constraints) {
        if (each->kind != CONSTRAINT_LITERALS)
            continue;
        const json_t *values = keyword_value(each->schema, each->keyword);
        size_t count = literals_count(each->schema, each->keyword);
        for (size_t i = 0; i < count && reader_step(reader); i++) {
            const json_t *value = literal_at(values, each->keyword, i);
            if (json_is_string(value))
                nfa_skip(nfa,
                         nfa_then_text(nfa, NFA_START, json_string_value(value),
                                       json_string_length(value)),
                         NFA_MATCHED);
        }
    }
    return nfa->moves.size;
}

struct nfa term_strings(struct schema_reader *reader, struct term term)
{
    struct nfa nfa = nfa_anything(reader->builder);
    FOR_EACH_CONSTRAINT (each, reader, term.constraints) {
        struct nfa *pattern =
            each->kind == CONSTRAINT_PATTERN ? reader_pattern(reader, each->text) : NULL;
        if (pattern)
            nfa_restrict(&nfa, pattern, each->is_negated);
    }
    struct nfa excluded = nfa_empty(reader->builder);
    if (exclusions_add(reader, term, &excluded))
        nfa_restrict(&nfa, &excluded, true);
    nfa_free(&excluded);
    return nfa;
}

/* ---- One value ---- */

/* NOLINTBEGIN(misc-no-recursion): JSON's parser and reader_descend limit the depth */
bool values_are_equal(struct schema_reader *reader, const json_t *a, const json_t *b)
{
    if (!b || !reader_step(reader) || kind_of(a) != kind_of(b) ||
        json_array_size(a) != json_array_size(b) || json_object_size(a) != json_object_size(b))
        return false;
    if (json_is_number(a))
        return number_of(a) == number_of(b);
    for (size_t i = 0; i < json_array_size(a); i++) {
        if (!values_are_equal(reader, json_array_get(a, i), json_array_get(b, i)))
            return false;
    }
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)a, name, value)
    {
        if (!reader_step_over(reader, name) ||
            !values_are_equal(reader, value, json_object_get(b, name)))
            return false;
    }
    builder_spend(reader->builder, MIN(json_string_length(a), json_string_length(b)) / 256);
    return json_is_array(a) || json_is_object(a) || json_equal(a, b);
}

static enum verdict verdict_of(bool is_allowed)
{
    return is_allowed ? VERDICT_YES : VERDICT_NO;
}

static enum verdict conjunction_allows(struct reading reading, uint32_t conjunction,
                                       const json_t *value)
{
    if (conjunction == LIST_EMPTY)
        return VERDICT_YES;
    if (!reader_descend(reading.reader))
        return VERDICT_UNKNOWN;
    struct terms terms = terms_of(reading, conjunction);
    enum verdict verdict = terms.is_unknown ? VERDICT_UNKNOWN : VERDICT_NO;
    for (size_t i = 0; i < terms.count && verdict != VERDICT_YES && reader_step(reading.reader);
         i++) {
        enum verdict one = term_allows(reading, terms.list[i], value);
        verdict = MAX(verdict, one);
    }
    reading.reader->depth--;
    return verdict;
}

enum verdict conjunction_allows_text(struct reading reading, uint32_t conjunction, const char *text)
{
    if (conjunction == LIST_EMPTY)
        return VERDICT_YES;
    json_t *value = json_string_nocheck(text);
    reading.reader->builder->edges.failed |= !value;
    enum verdict verdict = value ? conjunction_allows(reading, conjunction, value) : VERDICT_NO;
    json_decref(value);
    return verdict;
}

static size_t value_size(struct schema_reader *reader, const json_t *value)
{
    size_t size = json_array_size(value) + json_object_size(value);
    builder_spend(reader->builder, json_string_length(value) / 32);
    for (size_t at = 0; at < json_string_length(value); size++)
        at += character_size(json_string_value(value)[at]);
    return size;
}

static bool is_literal(struct schema_reader *reader, const struct constraint *c,
                       const json_t *value)
{
    const json_t *values = keyword_value(c->schema, c->keyword);
    size_t count = literals_count(c->schema, c->keyword);
    for (size_t i = 0; i < count && !builder_has_failed(reader->builder); i++) {
        if (values_are_equal(reader, value, literal_at(values, c->keyword, i)))
            return true;
    }
    return false;
}

/* A decimal step is not exact as a double, so its quotient is rounded as a double's is. */
static bool is_multiple(const json_t *value, const json_t *step)
{
    if (kind_of(step) == KIND_INTEGER)
        return fmodl(number_of(value), number_of(step)) == 0;
    double quotient = json_number_value(value) / json_number_value(step);
    return fabs(quotient - round(quotient)) <= fabs(quotient) * 0x1p-51;
}

static bool has_repeats(struct schema_reader *reader, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array) && reader_step(reader); i++) {
        for (size_t j = 0; j < i; j++) {
            if (values_are_equal(reader, json_array_get(array, i), json_array_get(array, j)))
                return true;
        }
    }
    return false;
}

static bool has_members(struct schema_reader *reader, const json_t *object, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!reader_step_over(reader, name) || !json_object_get(object, name))
            return false;
    }
    return true;
}

/* For CONSTRAINT_CONTAINS and CONSTRAINT_UNLISTED. */
static enum verdict some_part_matches(struct reading reading, const struct constraint *c,
                                      const json_t *value)
{
    enum verdict verdict = VERDICT_NO;
    for (size_t i = c->number; i < json_array_size(value) && reader_step(reading.reader); i++) {
        enum verdict one = conjunction_allows(reading, c->value, json_array_get(value, i));
        verdict = MAX(verdict, one);
    }
    const char *name;
    json_t *member;
    json_object_foreach((json_t *)value, name, member)
    {
        bool is_listed = json_object_get(keyword_value(c->schema, KEYWORD_PROPERTIES), name);
        enum verdict one = !reader_step_over(reading.reader, name) || is_listed
                               ? VERDICT_NO
                               : conjunction_allows(reading, c->value, member);
        verdict = MAX(verdict, one);
    }
    return verdict;
}

/* Leaves out what parts_are_allowed and term_range test. */
static enum verdict constraint_allows(struct reading reading, const struct constraint *c,
                                      const json_t *value)
{
    struct schema_reader *reader = reading.reader;
    struct nfa *nfa;
    switch (c->kind) {
    case CONSTRAINT_FAULT:
        return VERDICT_UNKNOWN;
    case CONSTRAINT_LITERALS:
        return verdict_of(is_literal(reader, c, value) != c->is_negated);
    case CONSTRAINT_STEP:
        return verdict_of(is_multiple(value, keyword_value(c->schema, c->keyword)));
    case CONSTRAINT_AT_LEAST:
        return verdict_of(value_size(reader, value) >= c->number);
    case CONSTRAINT_AT_MOST:
        return verdict_of(value_size(reader, value) <= c->number);
    case CONSTRAINT_PATTERN:
        nfa = reader_pattern(reader, c->text);
        return verdict_of(nfa && nfa_matches(nfa, json_string_value(value),
                                             json_string_length(value)) != c->is_negated);
    case CONSTRAINT_CONTAINS:
    case CONSTRAINT_UNLISTED:
        return some_part_matches(reading, c, value);
    case CONSTRAINT_UNIQUE:
        return verdict_of(!has_repeats(reader, value));
    case CONSTRAINT_REQUIRED:
        return verdict_of(has_members(reader, value, keyword_value(c->schema, c->keyword)));
    case CONSTRAINT_PRESENT:
        return verdict_of(json_object_get(value, c->text));
    case CONSTRAINT_COMPANIONS:
        return verdict_of(!json_object_get(value, c->text) ||
                          has_members(reader, value, dependency_of(c)));
    default:
        return VERDICT_YES;
    }
}

static enum verdict parts_are_allowed(struct reading reading, struct term term, const json_t *value)
{
    struct schema_reader *reader = reading.reader;
    enum verdict verdict = VERDICT_YES;
    for (uint32_t i = 0; i < json_array_size(value) && verdict && reader_step(reader); i++) {
        enum verdict one =
            conjunction_allows(reading, item_schemas(reader, term, i), json_array_get(value, i));
        verdict = MIN(verdict, one);
    }
    const char *name;
    json_t *member;
    json_object_foreach((json_t *)value, name, member)
    {
        if (!verdict || !reader_step_over(reader, name))
            break;
        enum verdict key =
            conjunction_allows_text(reading, member_name_schemas(reader, term), name);
        enum verdict one = conjunction_allows(
            reading, member_schemas(reader, term, (struct member_key){.name = name}), member);
        verdict = MIN(verdict, MIN(key, one));
    }
    return verdict;
}

static enum verdict allows_but_for(struct reading reading, struct term term, const json_t *value,
                                   const struct constraint *skipped)
{
    if (!(term.kinds & kind_of(value)) ||
        (json_is_number(value) && !range_has(term_range(reading.reader, term), number_of(value))))
        return VERDICT_NO;
    enum verdict verdict = VERDICT_YES;
    FOR_EACH_CONSTRAINT (c, reading.reader, term.constraints) {
        bool applies = (c->subjects & kind_of(value)) && c != skipped;
        enum verdict one = applies ? constraint_allows(reading, c, value) : VERDICT_YES;
        if (one == VERDICT_NO)
            return VERDICT_NO;
        verdict = MIN(verdict, one);
    }
    enum verdict parts = parts_are_allowed(reading, term, value);
    return MIN(verdict, parts);
}

enum verdict term_allows(struct reading reading, struct term term, const json_t *value)
{
    return allows_but_for(reading, term, value, NULL);
}
/* NOLINTEND(misc-no-recursion) */

enum verdict term_allows_literal(struct reading reading, struct term term, const json_t *value)
{
    return allows_but_for(reading, term, value, term_literals(reading.reader, term));
}

/* ---- Kinds with no value ---- */

static bool is_empty(struct reading reading, uint32_t conjunction)
{
    struct terms terms = terms_of(reading, conjunction);
    return !terms.is_unknown && terms.count == 0;
}

static bool member_is_possible(struct reading reading, struct term term, const char *name)
{
    return !is_empty(reading,
                     member_schemas(reading.reader, term, (struct member_key){.name = name}));
}

static bool constraint_is_possible(struct reading reading, struct term term,
                                   const struct constraint *c)
{
    struct schema_reader *reader = reading.reader;
    const json_t *names =
        c->kind == CONSTRAINT_REQUIRED ? keyword_value(c->schema, c->keyword) : NULL;
    for (size_t i = 0; i < json_array_size(names) && reader_step(reader); i++) {
        if (!member_is_possible(reading, term, json_string_value(json_array_get(names, i))))
            return false;
    }
    switch (c->kind) {
    case CONSTRAINT_PRESENT:
        return member_is_possible(reading, term, c->text);
    case CONSTRAINT_CONTAINS:
        return !is_empty(reading, c->value);
    case CONSTRAINT_ITEM:
        return c->number >= term_counts(reader, term, KIND_ARRAY).min ||
               !is_empty(reading, item_schemas(reader, term, c->number));
    case CONSTRAINT_AT_LEAST:
        return c->number <= term_counts(reader, term, c->subjects).max &&
               !(c->subjects == KIND_ARRAY && c->number > 0 &&
                 is_empty(reading, item_schemas(reader, term, c->number - 1)));
    default:
        return true;
    }
}

static unsigned literal_kinds(struct reading reading, struct term term, const struct constraint *c)
{
    const json_t *values = keyword_value(c->schema, c->keyword);
    size_t count = literals_count(c->schema, c->keyword);
    unsigned kinds = 0;
    for (size_t i = 0; i < count && kinds != term.kinds && reader_step(reading.reader); i++) {
        const json_t *value = literal_at(values, c->keyword, i);
        if (!(kinds & kind_of(value)) && allows_but_for(reading, term, value, c))
            kinds |= kind_of(value);
    }
    return kinds;
}

/* Patterns can serve as the tags of a union. One pattern alone is not worth testing. */
static bool patterns_conflict(struct schema_reader *reader, struct term term)
{
    uint32_t count = 0;
    FOR_EACH_CONSTRAINT (c, reader, term.constraints)
        count += c->kind == CONSTRAINT_PATTERN && c->keyword == KEYWORD_PATTERN;
    if (count < 2)
        return false;
    struct nfa strings = term_strings(reader, term);
    bool has_none = nfa_is_empty(&strings);
    nfa_free(&strings);
    return has_none;
}

unsigned term_possible_kinds(struct reading reading, struct term term)
{
    const struct constraint *literals = term_literals(reading.reader, term);
    if (literals)
        return literal_kinds(reading, term, literals);
    unsigned kinds = term.kinds;
    struct range range = term_range(reading.reader, term);
    if (range.min >= range.max && !range_has(range, range.min))
        kinds &= ~KIND_NUMBER;
    if ((kinds & KIND_STRING) && patterns_conflict(reading.reader, term))
        kinds &= ~KIND_STRING;
    FOR_EACH_CONSTRAINT (c, reading.reader, term.constraints) {
        if ((kinds & c->subjects) && !constraint_is_possible(reading, term, c))
            kinds &= ~c->subjects;
    }
    return kinds;
}
