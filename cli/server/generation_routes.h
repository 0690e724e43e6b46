/* The routes that generate text, up to the start of their exchange. */
#pragma once

#include "cli/server/intake.h"

extern const struct intake_route route_chat;
extern const struct intake_route route_completion;
extern const struct intake_route route_mii;
