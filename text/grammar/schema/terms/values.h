/* Which values a term allows. */
#pragma once

#include "text/grammar/schema/terms/terms.h"

/* In order, so that MIN is "and" and MAX is "or". */
enum verdict {
    VERDICT_NO,
    VERDICT_UNKNOWN, /* it depends on a fault, or on terms that are unknown */
    VERDICT_YES,
};

enum verdict term_allows(struct reading reading, struct term term, const json_t *value);
/* The same for one of the values that term_literals lists. */
enum verdict term_allows_literal(struct reading reading, struct term term, const json_t *value);
enum verdict conjunction_allows_text(struct reading reading, uint32_t conjunction,
                                     const char *text);
/* As JSON Schema compares them: 1 equals 1.0. */
bool values_are_equal(struct schema_reader *reader, const json_t *a, const json_t *b);

/* The shortest list of values that the term is limited to, or NULL. */
const struct constraint *term_literals(struct schema_reader *reader, struct term term);
/* The term's kinds, without those of which it clearly allows no value. */
unsigned term_possible_kinds(struct reading reading, struct term term);
/* Its kinds or, if it has no type, those that its keywords are about. */
static inline unsigned term_meant_kinds(struct term term)
{
    return term.is_typed || !term.implied ? term.kinds : term.kinds & term.implied;
}

/* The bounds on the characters, items or members of one kind of value. */
struct counts term_counts(struct schema_reader *reader, struct term term, enum json_kind kind);
/* The strings that its patterns and exclusions allow, whatever their length. */
struct nfa term_strings(struct schema_reader *reader, struct term term);
/* The conjunction for an array's item. */
uint32_t item_schemas(struct schema_reader *reader, struct term term, uint32_t index);

/* A long double holds any int64_t or double exactly. */
struct range {
    long double min;
    long double max;
    bool excludes_min;
    bool excludes_max;
};

struct range term_range(struct schema_reader *reader, struct term term);
long double number_of(const json_t *value);
