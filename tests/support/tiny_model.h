/* Writes a small seeded Llama that needs no download: config, weights, tokenizer and chat template.
 * Its weights are large enough that every token of a context sways the next one. */
#pragma once

#include "kernels/dtype.h"
#include "tests/support/folder.h"

/* Ids below 256 are bytes, so a text has as many tokens as bytes. A prompt gets no BOS. */
enum {
    TINY_MODEL_END_OF_TEXT = 256, /* <|endoftext|> */
    TINY_MODEL_TURN_START,        /* <|im_start|> */
    TINY_MODEL_TURN_END,          /* <|im_end|>, the only end token */
    TINY_MODEL_TOKENS,
};

/* Zero means the default in every field. */
struct tiny_model {
    uint32_t layers;     /* 2 */
    uint32_t hidden;     /* 32 */
    uint32_t heads;      /* 4 */
    uint32_t kv_heads;   /* 2 */
    uint32_t head_size;  /* 8 */
    uint32_t mlp;        /* 48 */
    uint32_t vocabulary; /* TINY_MODEL_TOKENS; any more are padding that the tokenizer lacks */
    uint32_t context;    /* 512 */
    uint32_t shards;     /* one file with no index */
    enum dtype dtype;    /* float32. Every format holds the weights exactly, so all agree */
    bool tied_head;
    bool biases; /* on every projection */
    uint64_t seed;
};

/* A new scratch folder, for folder_remove. Shard 1 of 2 is model-00001-of-00002.safetensors. */
struct path tiny_model_create(struct tiny_model model);
