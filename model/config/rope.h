/* RoPE's frequencies, from any of the forms that config.json gives its settings in. */
#pragma once

#include <jansson.h>

#include "model/config/model_config.h"
#include "runtime/arena.h"
#include "runtime/error.h"

/* How a family's config class in transformers reads RoPE. */
struct rope_rules {
    double theta;
    const char *theta_name;      /* the setting beside the object; NULL for rope_theta */
    const char *parameters;      /* JSON for a config with no rope_parameters; may be NULL */
    double rotary_fraction;      /* the default partial_rotary_factor; 0 if the family has none */
    uint32_t original_context;   /* if not 0, the default beside the object, which wins over it */
    bool has_query_gain;         /* llama_4_scaling_beta counts */
    bool has_old_longrope_names; /* "su" and "yarn" mean "longrope" */
};

struct rope_source {
    const json_t *config;
    uint32_t head_size;
    const char *layer_type; /* a key of rope_parameters; NULL if all layers share one RoPE */
    struct rope_rules rules;
};

/* The model's max_context must be known, and may grow. This also sets its has_dynamic_rope, and
 * with LongRoPE its default_context. */
bool rope_read(struct rope_config *result, struct model_config *model, struct rope_source source,
               struct arena *arena, struct error *error);
