/* How far back each layer attends, from the switches that each family has for it. */
#pragma once

#include "model/families/family.h"
#include "model/model.h"
#include "runtime/arena.h"

/* Sets the config's windows. Its layers and context must be known. */
bool windows_read(struct model_config *config, const struct family *family, const json_t *file,
                  struct arena *arena, struct error *error);
