/* Reads "decoder", and so works out at load what bytes each token stands for. */
#pragma once

#include "text/tokenizer/added_tokens.h"

/* Fills in every token's bytes, size and is_byte. */
bool decoder_load(const json_t *components, struct vocabulary *vocabulary,
                  const struct added_tokens *added, bool *strips_first_space, struct arena *arena,
                  struct error *error);
