/* Builds a model's program. A family reads its own settings through the builder, and then calls the
 * blocks of blocks.h.
 *
 * The builder remembers the first failure, and later calls then give harmless results. So a family
 * checks nothing. */
#pragma once

#include <jansson.h>

#include "kernels/program.h"
#include "model/config/model_config.h"
#include "model/config/rope.h"

struct builder {
    struct program *program;
    struct model_config *config;
    const json_t *file; /* config.json, or its text_config */
    struct error *error;
    bool has_failed;
    uint32_t layer;          /* the one being built, or NO_LAYER */
    value_id identity_table; /* for layers without RoPE; NO_VALUE until one needs it */
    uint32_t expert_count;   /* in the layers so far */
};

/* Runs the config's family, and assigns the caches. No weight is bound to a tensor yet. */
bool builder_run(struct program *program, struct model_config *config, const json_t *file,
                 struct arena *arena, struct error *error);

/* Each reads one setting of config.json, and gives `usual` if that is absent or null. */
bool builder_flag(struct builder *builder, const char *name, bool usual);
uint32_t builder_count(struct builder *builder, const char *name, uint32_t least, uint32_t usual);
uint32_t builder_count_up_to(struct builder *builder, const char *name, uint32_t least,
                             uint32_t most, uint32_t usual);
float builder_positive(struct builder *builder, const char *name, float usual);
/* The same for one layer's entry in a list that has a 0 or a 1 for each layer. */
bool builder_layer_flag(struct builder *builder, const char *name, uint32_t layer, bool usual);
/* Whether a list of layer numbers has this one. */
bool builder_lists_layer(struct builder *builder, const char *name, uint32_t layer);
/* A soft cap is `usual` only if it is absent. If it is null, it is 0, which caps nothing. */
float builder_soft_cap(struct builder *builder, const char *name, float usual);
/* The RoPE of one type of layer, in a family with has_rope_by_layer_type. */
struct rope_config builder_rope(struct builder *builder, const char *layer_type, uint32_t head_size,
                                struct rope_rules rules);

/* Fails if the setting is on, because it asks for `meaning`. */
void builder_refuse(struct builder *builder, const char *name, const char *meaning);
/* Keeps `cause` if it is the first failure. */
void builder_fail(struct builder *builder, const struct error *cause);
/* The same with the arguments of error_set. */
#define BUILDER_FAIL(builder, ...)        \
    do {                                  \
        struct error cause_;              \
        error_set(&cause_, __VA_ARGS__);  \
        builder_fail((builder), &cause_); \
    } while (0)
