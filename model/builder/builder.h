/* Builds a model's program. A family reads its own settings through the builder, and then calls the
 * blocks of blocks.h.
 *
 * The builder remembers the first failure, and later calls then give harmless results. So a family
 * checks nothing. */
#pragma once

#include <jansson.h>

#include "kernels/program.h"
#include "model/config/model_config.h"

struct builder {
    struct program *program;
    struct model_config *config;
    const json_t *file; /* config.json */
    struct error *error;
    bool has_failed;
    uint32_t layer;          /* the one being built, or NO_LAYER */
    value_id rope_table;     /* each is NO_VALUE until a layer needs it */
    value_id identity_table; /* for layers without RoPE */
};

/* Runs the config's family, and assigns the caches. No weight is bound to a tensor yet. */
bool builder_run(struct program *program, struct model_config *config, const json_t *file,
                 struct arena *arena, struct error *error);

/* Each reads one setting of config.json, and gives `usual` if that is absent or null. */
bool builder_flag(struct builder *builder, const char *name, bool usual);
uint32_t builder_count(struct builder *builder, const char *name, uint32_t least, uint32_t usual);
float builder_positive(struct builder *builder, const char *name, float usual);
/* The same for one layer's entry in a list that has a 0 or a 1 for each layer. */
bool builder_layer_flag(struct builder *builder, const char *name, uint32_t layer, bool usual);

/* Keeps `cause` if it is the first failure. */
void builder_fail(struct builder *builder, const struct error *cause);
