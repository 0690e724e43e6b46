/* The routes that generate text, up to the call of generation_start. */
#pragma once

#include "cli/server/post_request.h"

extern const struct post_route route_chat;
extern const struct post_route route_completion;
extern const struct post_route route_messages;
extern const struct post_route route_mii;
extern const struct post_route route_responses;
