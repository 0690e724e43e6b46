/* The files beside tokenizer.json that add tokens to it: tokenizer_config.json, and, if that has no
 * added_tokens_decoder, special_tokens_map.json and added_tokens.json. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* Updates the "added_tokens" of `root`, which is tokenizer.json, to what transformers would have
 * after loading the folder. Sets `*end_token` to a new reference to the eos_token's spelling, or to
 * NULL. */
bool token_files_apply(json_t *root, const char *folder, json_t **end_token,
                       const troupe_allocator *allocator, struct error *error);
