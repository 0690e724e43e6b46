/* RoPE's frequencies, from any of the forms that config.json gives its settings in. */
#pragma once

#include <jansson.h>

#include "model/config/model_config.h"
#include "runtime/arena.h"
#include "runtime/error.h"

/* Sets the frequencies, score_gain and has_dynamic_rope. Head size and context must be known,
 * and the context may grow. */
bool rope_read(struct model_config *model, const json_t *config, struct arena *arena,
               struct error *error);
