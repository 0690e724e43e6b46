/* What a model's config.json and generation_config.json say. It describes the whole model, even on
 * a rank that holds one shard. */
#pragma once

#include "kernels/tensor.h"

enum {
    MODEL_MAX_END_TOKENS = 16,
    MODEL_MAX_CONTEXT = 1 << 24, /* beyond this a float32 cannot tell positions apart */
};

/* What a checkpoint's settings say of its quantized matrices. Its tensors say which those are. */
struct quantization {
    enum packing packing;
    uint32_t group_rows; /* rows that share a scale; 0 for all. Likewise for columns */
    uint32_t group_columns;
    uint32_t zero_offset;
    bool is_reordered;    /* GPTQ's activation order, so g_idx cannot be left out */
    bool keeps_inputs;    /* only the weights are FP8, and activations are not rounded */
    bool has_zero_points; /* in PACKING_INT4: it is not symmetric */
};

struct model_shape {
    uint32_t layers;
    uint32_t hidden;
    uint32_t heads; /* a multiple of kv_heads */
    uint32_t kv_heads;
    uint32_t head_size; /* even */
    uint32_t mlp;
    uint32_t vocabulary;
};

struct rope_config {
    const float *frequencies; /* head_size / 2 of them */
    float score_gain;         /* YaRN's factor on attention's scores */
};

struct model_config {
    const struct family *family;
    const char *architecture;
    struct model_shape shape;
    float norm_epsilon;
    struct rope_config rope;
    uint32_t max_context;
    enum dtype dtype; /* of unquantized weights; for random weights, as config.json names it */
    struct quantization quantization;
    bool tied_head;
    uint32_t *windows;     /* of each layer; building the program fills them in */
    bool has_dynamic_rope; /* transformers would let the context grow; Troupe does not */
    int32_t end_tokens[MODEL_MAX_END_TOKENS]; /* from both files, distinct, all in the vocabulary */
    uint32_t end_token_count;
    /* Suggested sampling, in troupe_request's terms. */
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    float repetition_penalty;
};
