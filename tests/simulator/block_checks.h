/* What must hold of the KV blocks, the block tables and the prefix index. */
#pragma once

#include "tests/simulator/world.h"

/* Between any two moves. */
void block_checks_run(struct world *world);
/* When nothing is left to move. */
void block_checks_run_at_rest(const struct world *world);
