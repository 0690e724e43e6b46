/* Brings an engine's ranks from nothing to ready, on the thread that opens it. */
#pragma once

#include "engine/engine.h"
#include "engine/placement.h"

/* The engine must be connected, and have its model. This sets the pool's size and the context in
 * its limits. The report lasts as long as the engine. NULL on failure. */
const struct rank_report *ranks_startup(troupe_engine *engine, const troupe_options *options,
                                        const struct placement *placement, struct error *error);
