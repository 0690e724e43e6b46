/* Checks the dtype, each rank's memory, and the context that fits. */
#pragma once

#include "engine/check/state.h"

void check_memory(struct check *check);
