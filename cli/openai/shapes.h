/* A reply as JSON, in OpenAI's shapes with vLLM's additions. Each takes what it shows out of the
 * reply. */
#pragma once

#include "cli/openai/reply.h"

/* Once it is over, and has not failed. */
json_t *shape_whole(struct openai_reply *reply);
/* What one choice has gained. NULL if that is nothing to show. */
json_t *shape_chunk(struct reply_prompt *prompt, uint32_t choice);
json_t *shape_usage_chunk(const struct openai_reply *reply);
