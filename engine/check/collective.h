/* Checks that two or more ranks on this machine can all-reduce, and times that. */
#pragma once

#include "engine/check/state.h"

void check_collective(struct check *check);
