/* The host memory that a request takes while it runs, here and in the engine. The engine's part is
 * an estimate. Its KV pool and its compiled grammars have limits of their own. */
#pragma once

#include "cli/api/reply.h"

/* The engine's memory for the selected prompt, apart from its tokens and scores. */
size_t engine_bytes_at_submit(const struct api_request *parsed);
size_t engine_bytes_of_tokens(size_t count);
/* The engine's memory for the scores of a prompt of this length, until they are delivered. */
size_t engine_bytes_of_scores(const struct reply_options *options, size_t prompt_tokens);

/* All that a reply and its running prompts hold now. */
size_t reply_bytes(const struct api_reply *reply);
/* What a reply will hold by its end, assuming that answers which may stop early are short. It is 0
 * for a stream that holds only unread output. `prompt_tokens` is the sum over the prompts, or 0 if
 * that is unknown. */
uint64_t reply_bytes_expected(const struct api *api, const struct api_request *parsed,
                              uint64_t prompt_tokens, uint32_t max_context);
