/* The three shapes in which replies carry logprobs. Without a tokenizer, tokens are spelt
 * "token_id:N". */
#pragma once

#include "cli/base/json_writer.h"

/* Tokens with their logprobs: those of a prompt, of an output, or of both in that order. It must
 * last until its plan is written. */
struct scored_tokens {
    const troupe_tokenizer *tokenizer;
    size_t alternatives;        /* the most of the likeliest tokens to show at a position */
    const int32_t *first_token; /* of the prompt, which has no logprob; NULL without a prompt */
    troupe_output prompt;       /* the rest of it */
    troupe_output output;
    size_t *text_offset; /* for a completion: counts the characters so far */
};

void logprobs_plan_completion(struct json_writer *writer, struct scored_tokens *tokens);
void logprobs_plan_chat(struct json_writer *writer, struct scored_tokens *tokens);
void logprobs_plan_prompt(struct json_writer *writer, struct scored_tokens *tokens);
