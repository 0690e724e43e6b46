/* Lets a schema have bounds beyond jansson's 64-bit integers, such as an unsigned maximum. */
#pragma once

#include "runtime/buffer.h"

/* Appends the JSON text to `out`, with each such bound written as a real that is just inside it.
 * Every other byte stays, so other integers keep their digits. */
void schema_bounds_rewrite(const char *text, struct buffer *out);
