/* How a model asks to be sampled, and the tokens that end its answers. */
#pragma once

#include <jansson.h>

#include "model/config/model_config.h"
#include "runtime/error.h"

/* Each reads config.json or generation_config.json into a config whose vocabulary is known. */
bool generation_end_tokens_read(struct model_config *config, const json_t *file,
                                struct error *error);
bool generation_sampling_read(struct model_config *config, const json_t *file, struct error *error);
