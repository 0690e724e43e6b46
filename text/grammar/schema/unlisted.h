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

/* Appends to the form's `others`, whose listed members must be complete. Each new group is a copy
 * of `model` with its own rules. A split adds groups with OTHERS_DISTINCT beside them. */
bool unlisted_list(struct compiler *c, struct term term, struct others model, enum name_split split,
                   struct object_form *form);
