/* Reads a folder's config.json and generation_config.json. */
#pragma once

#include "model/model.h"
#include "runtime/arena.h"

/* What the config points to is static or in the arena. Its dtype is read only for random weights,
 * since a checkpoint knows its own. */
bool config_read(struct model_config *config, const char *folder, bool random_weights,
                 struct arena *arena, struct error *error);
