/* The troupe_info of an engine. */
#pragma once

#include "engine/engine.h"

/* Call this once the ranks have started. */
bool info_fill(troupe_engine *engine, const troupe_options *options,
               const struct rank_report *report, struct error *error);
