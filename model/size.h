/* What one weight takes on a device. */
#pragma once

#include "model/model.h"

/* Sets the parameters, the bytes and the scratch. */
struct model_size weight_size(const struct weight_source *source, const struct device_info *device);
