/* Model families. They share one forward pass, so a family is only how its config.json differs. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* A feature that a family always has, never has, or has when config.json turns it on. */
struct feature {
    bool always;
    const char *setting; /* NULL if none does */
};

struct family {
    const char *architecture;
    const char *model_type;
    struct feature qkv_bias;
    struct feature output_bias;
    struct feature mlp_bias;
    struct feature sliding_window;
    bool head_norms;
    bool mixes_layers; /* layer_types, or else max_window_layers, says which have the window */
    /* What transformers assumes when config.json is silent. */
    uint32_t default_context;
    uint32_t default_kv_heads;          /* 0 for as many as there are heads */
    uint32_t default_head_size;         /* 0 for the hidden size over the heads */
    uint32_t default_window;            /* 0 for none */
    uint32_t default_unwindowed_layers; /* those at the bottom that see the whole context */
    int32_t default_end_token;          /* -1 for none */
};

/* The family that a config.json names. NULL on failure. */
const struct family *family_find(const json_t *config, struct error *error);

bool feature_read(struct feature feature, const json_t *config, bool *is_on, struct error *error);
