/* The three shapes in which replies carry logprobs. Without a tokenizer, tokens are spelt
 * "token_id:N". */
#pragma once

#include "cli/base/json_writer.h"

/* Tokens with their logprobs: those of a prompt, of an output, or of both in that order. The struct
 * must stay valid until its plan is written. */
struct scored_tokens {
    const troupe_tokenizer *tokenizer;
    size_t alternatives; /* how many of the likeliest tokens to show at each position, at most */
    const int32_t *first_token; /* the prompt's first token, which has no logprob; or NULL */
    troupe_output prompt;       /* the prompt's other tokens */
    troupe_output output;
    size_t *text_offset; /* for a completion: counts the characters so far */
};

void logprobs_plan_completion(struct json_writer *writer, struct scored_tokens *tokens);
void logprobs_plan_chat(struct json_writer *writer, struct scored_tokens *tokens);
void logprobs_plan_prompt(struct json_writer *writer, struct scored_tokens *tokens);
