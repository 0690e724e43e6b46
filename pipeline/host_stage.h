/* Starts and frees the actor that runs one of the host's stages. */
#pragma once

#include "pipeline/state.h"

bool host_stage_start(troupe_stage *stage, struct error *error);
/* Frees all that the stage holds except its pending requests. Call it once no stage has a thread.
 * The stage need not have started. */
void host_stage_free(troupe_stage *stage);
