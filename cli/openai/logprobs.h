/* The three shapes in which replies carry logprobs. Each shows up to `alternatives` of the
 * likeliest tokens at a position. Without a tokenizer, tokens are spelt "token_id:N". */
#pragma once

#include "cli/base/json.h"

/* `offset` counts the characters so far. A logprob of NaN is an echo's first, and has none. */
json_t *logprobs_for_completion(const troupe_output *output, int alternatives,
                                const troupe_tokenizer *tokenizer, size_t *offset);
json_t *logprobs_for_chat(const troupe_output *output, int alternatives,
                          const troupe_tokenizer *tokenizer);
/* `scores` covers every prompt token but the first. */
json_t *logprobs_for_prompt(const troupe_output *scores, int alternatives,
                            const troupe_tokenizer *tokenizer);
