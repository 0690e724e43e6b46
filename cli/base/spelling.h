/* Finds the valid name that a mistyped one was meant to be. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Set the first two fields before use. */
struct spelling {
    const char *typed;
    bool may_be_abbreviated;
    const char *nearest; /* NULL while no name is close */
    size_t distance;
};

/* A name is close if it is one edit away, or two if it is long. */
void spelling_consider(struct spelling *spelling, const char *name);
