/* The members of an object that its schemas do not list by name. */
#pragma once

#include "text/grammar/schema/compiler.h"
#include "text/grammar/schema/object.h"

/* A grammar cannot remember a name. It can still tell two names apart if one character puts them in
 * different groups. */
enum name_split {
    SPLIT_NONE,
    SPLIT_BY_FIRST,
    SPLIT_BY_LAST,
};

struct unlisted_form {
    struct others model;   /* each group is a copy of this, with its own rules */
    enum name_split split; /* adds groups with OTHERS_DISTINCT beside each */
    bool needs_pattern;    /* leaves out the names that match no pattern */
};

/* Appends to the object's `others`. Its listed members must be complete. */
bool unlisted_list(struct compiler *c, struct term term, struct unlisted_form wanted,
                   struct object_form *form);
