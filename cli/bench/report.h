/* Prints what a timed run measured, as text or as JSON. */
#pragma once

#include "cli/bench/footprint.h"
#include "cli/bench/load.h"

/* It sorts the measurement's samples. Ceilings that are unknown are NaN. */
bool report_print(const struct session *session, struct measurement *measured,
                  const struct footprint *footprint, const troupe_ceilings *ceilings,
                  struct failure *failure);
