/* The kinds of RoPE, each of which scales the plain frequencies in its own way. */
#pragma once

#include "model/config/rope.h"

/* One RoPE, while it is being read. */
struct rope {
    struct rope_source source;
    const json_t *settings; /* rope_scaling or rope_parameters; may be NULL */
    struct model_config *model;
    struct rope_config *result;
    struct arena *arena;
    double theta;
    double rotary_fraction;
    uint32_t count;
    float *frequencies;
};

/* Fills in the frequencies of the kind that `name` gives, and any gain. */
bool rope_scale(const struct rope *rope, const char *name, struct error *error);
/* Leaves `context` as it was if the config has no original_max_position_embeddings. */
bool rope_original_context(const struct rope *rope, double *context, struct error *error);
