/* Refusals that several parts of the server give, each worded once. Those that return a bool return
 * true if they apply, and only then fill in `cause`. */
#pragma once

#include "cli/base/failure.h"
#include "cli/server/budget.h"

bool refusal_of_model(struct failure *cause, const char *asked, const char *served);
/* Applies to something that could never fit. `what` names it, as in "the reply". */
bool refusal_of_size(struct failure *cause, const char *what, uint64_t bytes,
                     const struct budget *budget);
void refusal_of_eviction(struct failure *cause, const struct charge *charge);
