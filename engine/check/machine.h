/* Checks this machine and this install of Troupe, whatever the model. */
#pragma once

#include "engine/check/state.h"

void check_build(struct check *check);
/* The driver, the CUDA module, NCCL and the troupe-rank program. */
void check_installed_files(struct check *check);
void check_shared_memory(struct check *check);
