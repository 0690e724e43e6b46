/* What a model's config.json and generation_config.json say. It describes the whole model, even on
 * a rank that holds one shard. */
#pragma once

#include "kernels/tensor.h"

enum {
    MODEL_MAX_END_TOKENS = 16,
    /* These limits are far above any real model, and low enough that no product of them
     * overflows. */
    MODEL_MAX_LAYERS = 1 << 10,
    MODEL_MAX_HEADS = 1 << 10,
    MODEL_MAX_HEAD_SIZE = 1 << 9,
    MODEL_MAX_HIDDEN = 1 << 16,
    MODEL_MAX_MLP = 1 << 19,
    MODEL_MAX_VOCABULARY = 1 << 21,
    MODEL_MAX_EXPERTS = 1 << 16, /* in all layers together */
    MODEL_MAX_CONTEXT = 1 << 24, /* beyond this a float32 cannot tell positions apart */
};

/* What a checkpoint's settings say of its quantized matrices. Its tensors say which those are. */
struct quantization {
    enum packing packing;
    uint32_t group_rows; /* rows that share a scale; 0 for all. Likewise for columns */
    uint32_t group_columns;
    uint32_t zero_offset;
    bool is_reordered;    /* in activation order, so g_idx cannot be left out */
    bool keeps_inputs;    /* only the weights are FP8, and activations are not rounded */
    bool has_zero_points; /* in PACKING_INT4: it is not symmetric */
};

/* Layers may differ in their heads or their MLP. The program has each layer's own. */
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
    uint32_t width;           /* how many elements of a head are rotated */
    const float *frequencies; /* width / 2 of them */
    /* LongRoPE's other frequencies, for a context above the default; NULL in other kinds */
    const float *long_frequencies;
    /* The gain of YaRN and LongRoPE is in one of these two, and the other is 1. */
    float score_gain; /* on attention's scores, if the whole head is rotated */
    float table_gain; /* on the cosines and sines otherwise */
    float query_gain; /* this and the next are as in rope_variant */
    uint32_t gain_period;
    /* Building the program sets these, once a layer uses the RoPE. */
    bool has_table;
    uint32_t table; /* a value_id */
    uint32_t first_frequency;
};

struct model_config {
    const struct family *family;
    const char *architecture;
    struct model_shape shape;
    float norm_epsilon;
    struct rope_config rope; /* zeroed if each type of layer has its own */
    uint32_t max_context;
    uint32_t default_context; /* less than max_context only with LongRoPE */
    enum dtype dtype; /* of unquantized weights; for random weights, as config.json names it */
    struct quantization quantization;
    bool tied_head;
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
