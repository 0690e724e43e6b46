/* The refusals of --request-memory, each worded once. */
#pragma once

#include "cli/base/failure.h"
#include "cli/http/budget.h"

/* Returns true, and fills in `cause`, if something could never fit. `what` names it, as in "the
 * reply". */
bool refusal_of_size(struct failure *cause, const char *what, uint64_t bytes,
                     const struct budget *budget);
void refusal_of_eviction(struct failure *cause, const struct charge *charge);
