/* The keywords that constrain a value. Any other keyword is an annotation. */
#pragma once

#include <stdint.h>

#include "text/grammar/schema/kinds.h"

/* A schema's keywords are applied in this order. */
enum keyword {
    KEYWORD_TYPE,
    KEYWORD_CONST,
    KEYWORD_ENUM,
    KEYWORD_MINIMUM,
    KEYWORD_EXCLUSIVE_MINIMUM,
    KEYWORD_MAXIMUM,
    KEYWORD_EXCLUSIVE_MAXIMUM,
    KEYWORD_MULTIPLE_OF,
    KEYWORD_MIN_LENGTH,
    KEYWORD_MAX_LENGTH,
    KEYWORD_PATTERN,
    KEYWORD_FORMAT,
    KEYWORD_MIN_ITEMS,
    KEYWORD_MAX_ITEMS,
    KEYWORD_PREFIX_ITEMS,
    KEYWORD_ITEMS,
    KEYWORD_CONTAINS,
    KEYWORD_UNIQUE_ITEMS,
    KEYWORD_MIN_PROPERTIES,
    KEYWORD_MAX_PROPERTIES,
    KEYWORD_REQUIRED,
    KEYWORD_PROPERTIES,
    KEYWORD_PATTERN_PROPERTIES,
    KEYWORD_ADDITIONAL_PROPERTIES,
    KEYWORD_PROPERTY_NAMES,
    KEYWORD_DEPENDENCIES,
    KEYWORD_DEPENDENT_REQUIRED,
    KEYWORD_DEPENDENT_SCHEMAS,
    KEYWORD_NOT,
    KEYWORD_IF,
    /* These are not supported. */
    KEYWORD_UNEVALUATED_ITEMS,
    KEYWORD_DYNAMIC_REF,
    KEYWORD_RECURSIVE_REF,
    KEYWORD_DIVISIBLE_BY,
    KEYWORD_DISALLOW,
    KEYWORD_EXTENDS,
    /* These may turn one term into several. */
    KEYWORD_REF,
    KEYWORD_ALL_OF,
    KEYWORD_ANY_OF,
    KEYWORD_ONE_OF,
    KEYWORD_UNEVALUATED_PROPERTIES,
    KEYWORD_COUNT,
    KEYWORD_NONE = KEYWORD_COUNT,
};

#define KEYWORD_BIT(keyword) (UINT64_C(1) << (keyword))

enum draft {
    DRAFT_3,
    DRAFT_4_TO_7, /* keywords beside $ref are ignored */
    DRAFT_LATEST,
};

/* From the root's $schema. */
enum draft draft_of(const json_t *root);

/* Sets of KEYWORD_BIT. Both leave out a keyword that has no effect, as an unknown format has none.
 */
struct keyword_sets {
    uint64_t valid;
    uint64_t malformed;
};

struct keyword_sets keywords_find(const json_t *schema, enum draft draft);
const char *keyword_name(enum keyword keyword);
/* The kinds of value that it constrains. */
unsigned keyword_subjects(enum keyword keyword);

static inline json_t *keyword_value(const json_t *schema, enum keyword keyword)
{
    return json_object_get(schema, keyword_name(keyword));
}

/* Removes the first keyword from a set that is not empty, and returns it. */
static inline enum keyword keyword_take(uint64_t *set)
{
    enum keyword first = (enum keyword)__builtin_ctzll(*set);
    *set &= *set - 1;
    return first;
}

/* The kinds that the value of `type` names, or 0 if it is malformed. */
unsigned type_kinds(const json_t *type);

/* The values of `const` or `enum`. */
static inline size_t literals_count(const json_t *schema, enum keyword keyword)
{
    return keyword == KEYWORD_CONST ? 1 : json_array_size(keyword_value(schema, keyword));
}

static inline const json_t *literal_at(const json_t *values, enum keyword keyword, size_t index)
{
    return keyword == KEYWORD_CONST ? values : json_array_get(values, index);
}

/* The schemas of an array's first items, and that of the rest, in any draft. Either may be NULL. */
struct item_schemas {
    const json_t *leading;
    const json_t *rest;
};

struct item_schemas item_schemas_of(const json_t *schema, enum draft draft);
