/* /tokenize and /detokenize, in vLLM's shapes. */
#pragma once

#include "cli/server/intake.h"

extern const struct intake_route route_tokenize;
extern const struct intake_route route_detokenize;
