/* A JSON object in which each listed member appears at most once. */
#pragma once

#include "text/grammar/pattern/nfa_edges.h"
#include "text/grammar/schema/json_rules.h"

struct member {
    const char *name; /* unique in the object */
    uint32_t rule;    /* for its value */
    bool is_required;
    uint32_t previous; /* the index, plus 1, of a required member that it must follow; or 0 */
};

/* An unlisted name may come twice, and a parser then keeps one member. A minimum count must allow
 * for that. */
enum others_role {
    OTHERS_COUNTED,
    OTHERS_AFTER_MINIMUM, /* they may come only once there are enough members */
    OTHERS_DISTINCT,      /* they may come only until then, and only the first one counts */
};

/* The members whose names are not listed, and match one rule. */
struct others {
    uint32_t key;
    uint32_t rule;
    enum others_role role;
    bool follows_required; /* they may come only after every required member */
};

/* If one member is present, another must be. Both are indexes. */
struct companion {
    uint32_t member;
    uint32_t needed;
};

struct object_form {
    struct buffer members;
    struct buffer others;
    struct buffer companions;
    struct counts counts; /* a maximum cannot be combined with companions or `needs_other` */
    bool needs_other;
};

struct object_form object_form_empty(const struct grammar_builder *builder);
void object_form_free(struct object_form *form);

/* Adds edges from `from` to GRAMMAR_END. */
void object_add(const struct json_rules *rules, uint32_t from, const struct object_form *form);
