/* Model families. Each is one file in this folder, which builds a program from shared blocks. */
#pragma once

#include "model/builder/blocks.h"

/* What transformers assumes where config.json is silent. */
struct family_defaults {
    uint32_t context;
    uint32_t kv_heads;  /* 0 for as many as there are heads */
    uint32_t head_size; /* 0 for the hidden size over the heads */
    double rope_theta;
    int32_t end_token; /* -1 for none */
    bool tied_head;
};

struct family {
    const char *architecture;
    const char *model_type;
    struct family_defaults defaults;
    void (*build)(struct builder *builder);
};

#define FAMILIES(X) X(llama) X(mistral) X(qwen2) X(qwen3) X(smollm3) X(granite)

#define X(name) extern const struct family name##_family;
FAMILIES(X)
#undef X

/* The family that a config.json names. NULL on failure. */
const struct family *family_find(const json_t *config, struct error *error);
