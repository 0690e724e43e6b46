/* DeepSpeed-MII's RESTful route, as another spelling of a completion. It has MII's defaults and
 * none of the model's. */
#pragma once

#include "cli/api/api.h"

extern const struct api mii_api;
