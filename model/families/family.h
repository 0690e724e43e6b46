/* Model families. Each is one file in this folder, which builds a program from shared blocks. */
#pragma once

#include "model/builder/blocks.h"

/* What transformers assumes where config.json is silent. */
struct family_defaults {
    /* A size of 0 is required, except that there are then as many KV heads as heads, and the head
     * size is the hidden size over the heads. */
    struct model_shape shape;
    uint32_t context;
    double norm_epsilon; /* 0 for 1e-6 */
    int32_t end_token;   /* -1 for none */
    bool tied_head;
    enum dtype dtype; /* of random weights and of doctor's estimate; float32 in most families */
};

/* The end of a module's name as published, and as transformers saves it in its own layout. */
struct renaming {
    const char *published;
    const char *resaved;
};

enum {
    MAX_RENAMINGS = 3,
};

struct family {
    const char *architecture;
    const char *model_type;
    struct family_defaults defaults;
    struct rope_rules rope;
    enum activation activation;
    bool stores_norms_less_one;
    bool has_rope_by_layer_type; /* `build` calls builder_rope, and `rope` is unused */
    bool reads_per_layer_config;
    struct renaming renamings[MAX_RENAMINGS]; /* the first is the router's */
    void (*build)(struct builder *builder);
};

/* clang-format off */
#define FAMILIES(X)                                                                          \
    X(llama) X(mistral) X(mixtral) X(ministral3) X(qwen2) X(qwen3) X(qwen3_moe) X(smollm3)   \
    X(granite) X(granite_moe) X(glm4_moe) X(gpt_oss) X(gemma2) X(gemma3) X(gemma4) X(phi3)
/* clang-format on */

#define X(name) extern const struct family name##_family;
FAMILIES(X)
#undef X

/* The family that a config.json names, which in a multimodal release is that of the text model.
 * `architecture` becomes the name of the whole release. NULL on failure. */
const struct family *family_find(const json_t *config, const char **architecture,
                                 struct error *error);
/* The settings of a config's family: its text_config if it is multimodal, or else itself. */
const json_t *family_text_config(const json_t *config);
