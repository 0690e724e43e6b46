/* Finds the valid name that a mistyped one is nearest to. */
#pragma once

#include <stddef.h>

struct spelling {
    const char *typed; /* the only field to set before use */
    const char *nearest;
    size_t distance;
};

void spelling_consider(struct spelling *spelling, const char *name);
