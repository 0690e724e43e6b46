/* RoPE's frequencies, from any of the forms that config.json gives its settings in. */
#pragma once

#include <jansson.h>

#include "model/model.h"
#include "runtime/arena.h"

/* Sets the frequencies, score_gain and has_dynamic_rope. Head size and context must be known,
 * and the context may grow. */
bool rope_read(struct model_config *model, const json_t *config, struct arena *arena,
               struct error *error);
