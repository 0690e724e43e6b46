/* What two ranks compare, to know that they hold shards of the same model. */
#pragma once

#include "model/model.h"

bool fingerprint_take(struct fingerprint *print, const struct model_config *config,
                      const struct weight_source *sources, struct error *error);
