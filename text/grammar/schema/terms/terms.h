/* Rewrites schemas as a union of terms. A term is a set of kinds and a list of plain constraints,
 * with no $ref, allOf, anyOf, oneOf, not or if left at its own level. The schemas of members and
 * items are rewritten only when they are asked for, so a schema may be recursive.
 *
 * All work is charged to a builder. Once that has failed, results are meaningless but harmless. */
#pragma once

#include <string.h>

#include "text/grammar/pattern/pattern.h"
#include "text/grammar/schema/terms/keywords.h"
#include "text/grammar/schema/terms/reference.h"

/* Lists of constraints are interned, so a number stands for a list, newest first. A conjunction is
 * a list of CONSTRAINT_SCHEMA: all that one value must and must not match. */
enum {
    LIST_EMPTY = 0, /* as a conjunction, it allows anything */
};

/* Those marked * may be negated. */
enum constraint_kind {
    /* Pending constraints, which no finished term has. */
    CONSTRAINT_SCHEMA,     /* * the value matches `schema` */
    CONSTRAINT_ONLY,       /* it matches no branch of oneOf but that at `number` */
    CONSTRAINT_CONDITION,  /* if, then and else */
    CONSTRAINT_DEPENDENCY, /* the schema or names that apply if the member `text` is present */

    CONSTRAINT_FAULT,    /* the keyword cannot be enforced; `text` says why, `number` is a status */
    CONSTRAINT_LITERALS, /* * const or enum */
    CONSTRAINT_BOUND,    /* * a minimum or a maximum */
    CONSTRAINT_STEP,
    CONSTRAINT_AT_LEAST, /* `number` characters, items or members */
    CONSTRAINT_AT_MOST,
    CONSTRAINT_PATTERN, /* * `text` */

    CONSTRAINT_ITEM,       /* the item at `number`, if there is one, matches `value` */
    CONSTRAINT_ITEMS_FROM, /* so does every item from there on */
    CONSTRAINT_CONTAINS,   /* so does at least one item from there on */
    CONSTRAINT_UNIQUE,

    CONSTRAINT_PROPERTIES, /* properties, patternProperties and additionalProperties */
    CONSTRAINT_REQUIRED,
    CONSTRAINT_PRESENT,     /* there is a member `text` */
    CONSTRAINT_MEMBER,      /* the member `text`, if there is one, matches `value` */
    CONSTRAINT_COMPANIONS,  /* the names that are required if the member `text` is present */
    CONSTRAINT_NAMES,       /* every name matches `value` */
    CONSTRAINT_UNLISTED,    /* there is an unlisted member, and all such members match `value` */
    CONSTRAINT_UNEVALUATED, /* applies to members that no constraint since the list `number` does */
};

struct constraint {
    const json_t *schema; /* with `keyword`, where it comes from */
    const char *text;
    uint32_t number;
    uint32_t value; /* a conjunction */
    uint32_t rest;  /* of its list */
    uint8_t kind;
    uint8_t keyword;
    uint8_t subjects; /* the kinds of value that it constrains */
    bool is_negated;
};

struct term {
    uint32_t constraints;
    uint32_t pending;
    unsigned kinds;
    unsigned implied; /* the kinds that its keywords constrain */
    bool is_typed;    /* by `type`, `const` or `enum` */
};

struct terms {
    const struct term *list;
    size_t count;
    bool is_unknown; /* they are still being made, or lie too deep to make now */
};

/* How to err where terms cannot say just what a schema does. */
enum approximation {
    APPROXIMATE_INSIDE,  /* a value that a term without faults allows is valid */
    APPROXIMATE_OUTSIDE, /* some term allows each valid value, if faults are ignored */
};

struct schema_reader {
    struct grammar_builder *builder;
    const json_t *root;
    enum draft draft;
    uint64_t ignored;    /* keywords that are read as faults, to save work */
    const json_t *place; /* the schema that was last read */
    uint32_t max_ways;   /* of each pattern, or 0 */
    uint32_t depth;
    uint32_t steps;
    struct references references;
    struct arena arena;
    struct interner lists;    /* each value is an index in `expansions`, plus 1 */
    struct buffer expansions; /* the terms of conjunctions */
    struct interner schemas;  /* by address */
    struct buffer keywords;   /* by the number of a schema */
    struct interner pattern_texts;
    struct buffer patterns; /* by the number of a text */
};

/* A reader and the direction in which it errs. */
struct reading {
    struct schema_reader *reader;
    enum approximation approximation;
};

struct schema_reader schema_reader_make(struct grammar_builder *builder, const json_t *root,
                                        uint64_t ignored);
void schema_reader_free(struct schema_reader *reader);

/* Counts one small step of work. False once the builder has failed. */
static inline bool reader_step(struct schema_reader *reader)
{
    return builder_spend(reader->builder, ++reader->steps % 8 == 0);
}

/* The same for a step that reads a whole text. */
static inline bool reader_step_over(struct schema_reader *reader, const char *text)
{
    return reader_step(reader) && builder_spend(reader->builder, strlen(text) / 64);
}

/* Goes one level deeper, unless the stack has grown too far. Undo it with `depth--`. */
bool reader_descend(struct schema_reader *reader);
/* The copy has a NUL after it, and lasts as long as the reader. NULL if it is empty, and once the
 * builder has failed. */
const void *reader_copy(struct schema_reader *reader, const void *bytes, size_t size);
struct keyword_sets reader_keywords(struct schema_reader *reader, const json_t *schema);

/* Why a pattern cannot be enforced, or NULL. */
const char *reader_pattern_fault(struct schema_reader *reader, const char *pattern);
/* The automaton of a pattern that has no fault, with no counted repeats. The pointer is valid until
 * the next call of either function. NULL if the builder has failed. */
struct nfa *reader_pattern(struct schema_reader *reader, const char *pattern);

uint32_t list_with(struct schema_reader *reader, uint32_t list, struct constraint constraint);
/* The newest constraint. NULL for an empty list, and once the builder has failed. */
const struct constraint *list_first(struct schema_reader *reader, uint32_t list);

#define FOR_EACH_CONSTRAINT(each, reader, list)                            \
    for (const struct constraint *(each) = list_first(reader, list); each; \
         (each) = list_first(reader, (each)->rest))

/* The newest constraint of a kind that applies to any of the subjects, or NULL. */
const struct constraint *list_find(struct schema_reader *reader, uint32_t list,
                                   enum constraint_kind kind, unsigned subjects);

/* A NULL schema stands for `true`. */
uint32_t conjunction_with(struct schema_reader *reader, uint32_t conjunction, const json_t *schema,
                          bool is_negated);
uint32_t conjunction_join(struct schema_reader *reader, uint32_t a, uint32_t b);

/* The list is valid as long as the reader. */
struct terms terms_of(struct reading reading, uint32_t conjunction);
