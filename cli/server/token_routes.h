/* /tokenize and /detokenize, in vLLM's shapes. */
#pragma once

#include "cli/server/post_request.h"

extern const struct post_route route_tokenize;
extern const struct post_route route_count_tokens;
extern const struct post_route route_detokenize;
extern const struct post_route route_responses_count;
