/* Spells reals with the digits that a person wrote, where jansson would write 0.1 as
 * 0.10000000000000001. */
#pragma once

#include <jansson.h>

/* The real with the fewest digits that rounds to `number`. */
json_t *json_real_of_float(float number);
/* The text of an object or a list, for the caller to free. Each real keeps its exact value. */
char *json_dumps_with_short_reals(const json_t *value);
