/* Says how many GPUs a model needs, when it does not fit those that it was given. */
#pragma once

#include "engine/check/dry_run.h"

/* `dry_runs` has one for each rank. Adds nothing unless a GPU lacked memory. */
void advice_report(struct check *check, const struct dry_run *dry_runs);
