/* Checks a toy in steps that repeat one short sequence in as many slots as it takes. So a step can
 * be large while the reference stays cheap. */
#pragma once

#include "tests/kernels/harness.h"

/* Expects a step of `rows`, or of the whole sequence if that is longer, to match the reference, and
 * steps of many smaller sizes to have the same bits. Frees the toy. */
void repeated_check(const struct target *target, struct toy *toy, const char *name, uint32_t rows);
