/* Checks the keywords of one schema. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"
#include "text/grammar/schema/kinds.h"

/* Fails unless each keyword is supported, has a value of the right type, and can be combined with
 * the others. Sets `kinds` from `type`, or without one, to the kinds that the keywords
 * constrain. */
bool keywords_check(const json_t *schema, unsigned *kinds, struct error *error);
bool kinds_include(unsigned kinds, const json_t *value);
