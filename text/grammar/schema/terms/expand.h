/* The steps that turn schemas into terms. Each function with an `out` appends terms to it, whose
 * union is the given term with one more condition. */
#pragma once

#include "text/grammar/schema/terms/terms.h"

void conjunction_expand(struct reading reading, uint32_t conjunction, struct buffer *out);
/* The terms may have pending constraints. */
void term_and_schema(struct reading reading, struct term term, const json_t *schema,
                     struct buffer *out);
void term_and_not_schema(struct reading reading, struct term term, const json_t *schema,
                         struct buffer *out);

/* Appends the term, unless it has no kinds. */
void term_put(struct schema_reader *reader, struct term term, struct buffer *out);

static inline struct term term_of_kinds(struct term term, unsigned kinds)
{
    term.kinds &= kinds;
    return term;
}

/* A constraint for a keyword of a schema. The caller sets any other fields. */
static inline struct constraint constraint_make(enum constraint_kind kind, const json_t *schema,
                                                enum keyword keyword)
{
    return (struct constraint){schema, .kind = (uint8_t)kind, .keyword = (uint8_t)keyword,
                               .subjects = (uint8_t)keyword_subjects(keyword)};
}

struct term term_with(struct schema_reader *reader, struct term term, struct constraint constraint);
struct term term_with_fault(struct schema_reader *reader, struct term term, const json_t *schema,
                            enum keyword keyword, troupe_status status, const char *why);
/* Adds a fault for a schema that is no object, and for each keyword that is malformed or that is
 * not supported. Returns the other keywords. KEYWORD_ITEMS and KEYWORD_PROPERTIES stand in for
 * those that are read with them. */
uint64_t term_add_faults(struct schema_reader *reader, struct term *term, const json_t *schema);
/* Adds a keyword that bounds a count, or its negation. */
struct term term_with_count(struct schema_reader *reader, struct term term, const json_t *schema,
                            enum keyword keyword, bool is_negated);
/* Adds `pattern` or `format`, or its negation. */
struct term term_with_pattern(struct schema_reader *reader, struct term term, const json_t *schema,
                              enum keyword keyword, bool is_negated);
/* Leaves a schema, or its negation, to be applied later. */
struct term term_with_pending(struct schema_reader *reader, struct term term, const json_t *schema,
                              bool is_negated);
/* Makes it an object that has the member. */
struct term term_with_present(struct schema_reader *reader, struct term term, const char *name);
struct term term_with_absent(struct schema_reader *reader, struct term term, const char *name);
struct term term_with_member(struct schema_reader *reader, struct term term, const char *name,
                             uint32_t conjunction);

/* Whether OpenAPI's `nullable` lets null through, whatever the schema's other keywords say. */
bool schema_is_nullable(struct schema_reader *reader, const json_t *schema);
/* Returns what the schema's $ref names. If that is nothing, it adds a fault and returns NULL. */
const json_t *term_follow(struct schema_reader *reader, struct term *term, const json_t *schema);
/* Whether `contains` asks for at least one item and no more than that. */
bool contains_is_plain(const json_t *schema);
