/* Declares weights, under the names that transformers gives them. Inside a layer, a name is
 * relative to that layer. A weight is declared with its distribution for random weights. */
#pragma once

#include "model/builder/builder.h"

/* Uniform between center - spread and center + spread. */
struct distribution {
    float center;
    float spread;
};

#define RANDOM_FACTOR ((struct distribution){1, 0.1F})
#define RANDOM_BIAS ((struct distribution){0, 0.02F})

struct matrix_declaration {
    enum weight_kind kind;
    uint32_t inputs;
    struct {
        const char *module;
        uint32_t outputs;
    } parts[WEIGHT_MAX_PARTS];
    bool has_bias;
    bool joins_residual;
    const char *fused_module; /* holds all the parts in some checkpoints; may be NULL */
};

/* One matrix for each expert of a layer. */
struct experts_declaration {
    struct matrix_declaration matrix; /* its fused_module is the stack of all experts */
    const char *list;                 /* the modules of expert e are LIST.e.MODULE */
    uint32_t count;
    bool is_interleaved;
};

weight_id declare_norm(const struct builder *builder, const char *module, uint32_t size);
/* A vector whose tensor is called `name`, with no ".weight". */
weight_id declare_parameter(const struct builder *builder, const char *name, uint32_t size,
                            struct distribution random);
weight_id declare_matrix(const struct builder *builder, struct matrix_declaration matrix);
/* Returns the first of their consecutive ids. */
weight_id declare_experts(const struct builder *builder, struct experts_declaration experts);
