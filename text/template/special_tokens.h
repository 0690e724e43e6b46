/* A model's named special tokens, such as bos_token, found where transformers finds them. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"

/* Returns a new object of each name and its text, or NULL on failure. `config` is the folder's
 * tokenizer_config.json, or NULL if it has none. */
json_t *special_tokens_read(const char *folder, json_t *config, struct error *error);
