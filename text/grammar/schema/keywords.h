/* Checks the keywords of one schema. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* One bit for each kind of JSON value. Every integer is also a number. */
enum json_kind {
    KIND_NULL = 1 << 0,
    KIND_BOOLEAN = 1 << 1,
    KIND_INTEGER = 1 << 2,
    KIND_NUMBER = 1 << 3,
    KIND_STRING = 1 << 4,
    KIND_ARRAY = 1 << 5,
    KIND_OBJECT = 1 << 6,
    KIND_ANY = (1 << 7) - 1,
};

/* Fails unless each keyword is supported, has a value of the right type, and can be combined with
 * the others. Sets `kinds` from `type`, or without one, to the kinds that the keywords
 * constrain. */
bool keywords_check(const json_t *schema, unsigned *kinds, struct error *error);
bool kinds_include(unsigned kinds, const json_t *value);
