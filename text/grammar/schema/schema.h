/* Compiles JSON Schema to a grammar. */
#pragma once

#include <jansson.h>

#include "text/grammar/schema/json_rules.h"
#include "text/grammar/schema/kinds.h"

enum schema_mode {
    /* Whatever the rule matches is valid. A schema that cannot be enforced is refused, with a JSON
     * pointer to the cause. The rule need not match every text that is valid: required members keep
     * their order, and a schema without a type has the one that its keywords suggest. */
    SCHEMA_EXACT,
    /* Enforces the part that can be, and matches every valid value. If the schema is too large or
     * nothing satisfies it, the rule matches any value of the target's kinds. It fails only with
     * its builder, which lenient schemas alone cannot fill if its limit is GRAMMAR_MAX_EDGES.
     * In a relaxed automaton, the rule is that of SCHEMA_RELAXED. */
    SCHEMA_LENIENT,
    /* For no schema. It matches whatever a lenient rule of any schema does, so it also allows very
     * long numbers and \u0000. */
    SCHEMA_RELAXED,
};

/* The value that a rule is for. */
struct schema_target {
    const json_t *root; /* the whole schema; NULL allows anything */
    enum schema_mode mode;
    unsigned kinds; /* the value must also be of one of these kinds; 0 stands for KIND_ANY */
    /* If set, the value is not the root's object, but its property of this name. A name that the
     * root does not list gets the schema of unlisted properties. */
    const char *property;
    /* If set, the value is a string with no quotes or escapes, which does not hold this text. The
     * value's rule ends with a call of `raw_end_rule`, which takes that text in any spelling. */
    const char *raw_end;
    uint32_t raw_end_rule;
};

/* Makes a rule for one value. */
bool schema_compile_target(const struct json_rules *rules, struct schema_target target,
                           uint32_t *rule, struct error *error);

/* The same for a whole schema, in SCHEMA_EXACT. */
static inline bool schema_compile(const struct json_rules *rules, const json_t *schema,
                                  uint32_t *rule, struct error *error)
{
    return schema_compile_target(rules, (struct schema_target){.root = schema}, rule, error);
}

struct schema_property {
    const char *name; /* points into the schema */
    unsigned kinds;   /* the kinds that its value may have; 0 if it may not appear */
    bool is_required;
};

/* What a schema says of an object's properties, one at a time. */
struct schema_properties {
    const struct schema_property *list; /* in the schema's order */
    size_t count;
    unsigned other_kinds; /* for a name that is not listed; 0 if there may be none */
    /* False if the schema also relates properties to each other, as `oneOf` and `minProperties` do,
     * or cannot be read. An object of valid properties may then be invalid. */
    bool is_complete;
};

/* Follows references and combined schemas. `root` may be NULL. False only if memory ran out. */
bool schema_properties_list(const json_t *root, struct arena *arena,
                            struct schema_properties *properties);
