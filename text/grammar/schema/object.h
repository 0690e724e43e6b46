/* A JSON object in which each member appears at most once. */
#pragma once

#include "text/grammar/schema/json_rules.h"

enum presence {
    MEMBER_OPTIONAL,
    MEMBER_REQUIRED,
    MEMBER_REQUIRED_IN_ORDER, /* must follow the previous member of this kind */
};

struct member {
    const char *name; /* unique in the object */
    uint32_t rule;    /* the rule for its value */
    enum presence presence;
};

enum {
    NO_OTHER_MEMBERS = GRAMMAR_END,
};

/* Adds edges from `from` to GRAMMAR_END. `members` holds `struct member`. `others` is the rule for
 * the value of a member with any other name, or NO_OTHER_MEMBERS. */
void object_add(const struct json_rules *rules, uint32_t from, const struct buffer *members,
                uint32_t others);
