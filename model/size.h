/* What one weight takes on a device. */
#pragma once

#include "model/model.h"

uint64_t weight_bytes(const struct weight_source *source, const struct device_info *device);
