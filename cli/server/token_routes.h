/* /tokenize and /detokenize, in vLLM's shapes, and the routes that count an API's tokens. */
#pragma once

#include "cli/server/post_request.h"

extern const struct post_route route_tokenize;
extern const struct post_route route_messages_count;
extern const struct post_route route_detokenize;
extern const struct post_route route_responses_count;
