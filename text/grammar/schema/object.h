/* A JSON object whose members each come once at most. */
#pragma once

#include "text/grammar/schema/json_rules.h"

enum presence {
    MEMBER_OPTIONAL,
    MEMBER_REQUIRED,
    MEMBER_REQUIRED_IN_ORDER, /* after the one before it that is so */
};

struct member {
    const char *name; /* no two alike */
    uint32_t rule;    /* for its value */
    enum presence presence;
};

enum {
    NO_OTHER_MEMBERS = GRAMMAR_END,
};

/* It leads to GRAMMAR_END. `members` holds `struct member`. `others` is the rule for the value of a
 * member with any other name, or NO_OTHER_MEMBERS. */
void object_add(const struct json_rules *rules, uint32_t from, const struct buffer *members,
                uint32_t others);
