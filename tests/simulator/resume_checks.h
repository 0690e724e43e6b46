/* Follows the messages that the actors send, and checks that only RECOMPUTE and SWAP_IN bring a
 * sequence's KV back. */
#pragma once

#include "tests/simulator/world.h"

/* Starts a new record, and reports failures on this world. */
void resume_checks_watch(struct world *world);
