/* Stops and closes an engine, with its queues. */
#pragma once

#include "engine/engine.h"

/* Makes every later submit fail, and returns at once. */
void engine_refuse_requests(troupe_engine *engine);
/* Like troupe_close, and tells the workers `why`. */
troupe_status engine_close(troupe_engine *engine, const struct error *why);
