/* Which files a model folder holds, and what to tell someone whose folder holds other things. */
#pragma once

#include "runtime/error.h"

#define LAYOUT_WEIGHTS "model.safetensors"
#define LAYOUT_INDEX "model.safetensors.index.json"

/* Checks that `folder` is one, and has config.json. */
bool layout_config_check(const char *folder, struct error *error);
/* Checks that it has one of the two files above. */
bool layout_weights_check(const char *folder, struct error *error);
