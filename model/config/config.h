/* Reads a folder's config.json and generation_config.json. */
#pragma once

#include "model/checkpoint/snapshot.h"
#include "model/config/model_config.h"

/* What the config points to is static or in the snapshot's arena. Its dtype is read only for random
 * weights, since a checkpoint knows its own. */
bool config_read(struct model_config *config, struct snapshot *snapshot, bool random_weights,
                 struct error *error);
