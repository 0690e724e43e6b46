/* RoPE's frequencies, from any of the forms that config.json gives its settings in. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* Writes head_size / 2 frequencies. */
bool rope_frequencies_read(const json_t *config, uint32_t head_size, uint32_t max_context,
                           float *frequencies, struct error *error);
