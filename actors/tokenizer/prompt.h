/* From a request's input to its tokens and the style of its reply. text/ does the work. */
#pragma once

#include "actors/config.h"
#include "text/template/render_limit.h"

/* Completes the request except for its grammar, or fills its error if it can never run. `limit` may
 * be NULL. If the limit is exceeded, only the request's error has changed, so the request may be
 * prepared again under a higher one. */
bool prompt_prepare(const struct actor_config *config, struct request *request,
                    struct render_limit *limit);
