/* The host memory that a request takes while it runs, here and in the engine. The engine's part is
 * an estimate. Its KV pool and its compiled grammars have limits of their own. */
#pragma once

#include "cli/openai/reply.h"

/* For the prompt that is selected, apart from its tokens and scores. */
size_t engine_bytes_at_submit(const struct openai_request *parsed);
size_t engine_bytes_of_tokens(size_t count);
/* While they gather, for a prompt of this length. */
size_t engine_bytes_of_scores(const struct reply_form *form, size_t prompt_tokens);

/* All that a reply and its running prompts hold now. */
size_t reply_bytes(const struct openai_reply *reply);
/* What a whole reply will hold by its end, if the answers that may stop early are short. A stream
 * holds only what is unread. `prompt_tokens` is the sum over its prompts, or 0 if that is unknown.
 */
uint64_t reply_bytes_expected(const struct openai_request *parsed, uint64_t prompt_tokens,
                              uint32_t max_context);
