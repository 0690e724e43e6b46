/* What weights take on a device. */
#pragma once

#include "model/model.h"

/* Adds to the parameters and bytes, and makes the scratch enough for this source too. */
void source_size_add(struct model_size *size, const struct weight_source *source,
                     const struct device_info *device);
